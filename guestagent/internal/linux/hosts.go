package linux

import (
	"slices"
	"strings"
)

const hostsFile = "/etc/hosts"

// renameHost returns hosts(5) text in which the new name resolves as the old one did. Only a line that has the old
// name changes: there the name with a domain, or without its own, changes too.
func renameHost(text, old, name string) string {
	lines := strings.SplitAfter(text, "\n")
	has := func(wanted string) func(string) bool {
		return func(line string) bool {
			return slices.ContainsFunc(namesIn(line), func(found string) bool { return strings.EqualFold(found, wanted) })
		}
	}
	if !slices.ContainsFunc(lines, has(old)) || slices.ContainsFunc(lines, has(name)) {
		return text
	}
	oldHost, _, _ := strings.Cut(old, ".")
	if strings.EqualFold(oldHost, "localhost") {
		return strings.TrimSuffix(text, "\n") + "\n127.0.1.1\t" + name + "\n"
	}
	newHost, _, _ := strings.Cut(name, ".")
	for i, line := range lines {
		if !has(old)(line) {
			continue
		}
		names := namesIn(line)
		for j, found := range names {
			if host, _, _ := strings.Cut(found, "."); strings.EqualFold(found, old) {
				names[j] = name
			} else if strings.EqualFold(host, oldHost) {
				names[j] = newHost + found[len(host):]
			}
		}
		entry, _, _ := strings.Cut(line, "#")
		lines[i] = strings.Fields(entry)[0] + "\t" + strings.Join(names, " ") + line[len(strings.TrimRight(entry, " \t\r\n")):]
	}
	return strings.Join(lines, "")
}

func namesIn(line string) []string {
	entry, _, _ := strings.Cut(line, "#")
	fields := strings.Fields(entry)
	return fields[min(1, len(fields)):]
}
