package client

import (
	"fmt"
	"slices"
	"strings"
)

// ini is a file of systemd.syntax(7), or a keyfile of NetworkManager, without its comments. Sections and keys may repeat.
type ini []*section

type section struct {
	name    string
	entries []entry
}

type entry struct{ key, value string }

// parseINI joins a line that ends in a backslash with the next if continues is set, as systemd does.
func parseINI(text string, continues bool) (file ini) {
	var line string
	for part := range strings.Lines(strings.TrimPrefix(text, "\ufeff") + "\n\n") {
		if part = strings.TrimSpace(part); strings.HasPrefix(part, "#") || strings.HasPrefix(part, ";") {
			continue
		}
		if line += part; continues && strings.HasSuffix(line, `\`) {
			line = line[:len(line)-1] + " "
			continue
		}
		key, value, isEntry := strings.Cut(line, "=")
		if strings.HasPrefix(line, "[") && strings.HasSuffix(line, "]") {
			file = append(file, &section{name: line[1 : len(line)-1]})
		} else if isEntry && len(file) > 0 {
			file[len(file)-1].add(strings.TrimSpace(key), strings.TrimSpace(value))
		}
		line = ""
	}
	return file
}

func (f ini) String() string {
	var text strings.Builder
	for _, s := range f {
		if len(s.entries) == 0 {
			continue
		}
		fmt.Fprintf(&text, "[%s]\n", s.name)
		for _, e := range s.entries {
			fmt.Fprintf(&text, "%s=%s\n", e.key, e.value)
		}
	}
	return text.String()
}

// get returns the last value, or "".
func (f ini) get(name, key string) (value string) {
	for _, s := range f {
		for _, e := range s.entries {
			if s.name == name && e.key == key {
				value = e.value
			}
		}
	}
	return value
}

// drop removes the entries that match from each section of that name.
func (f ini) drop(name string, matches func(entry) bool) {
	for _, s := range f {
		if s.name == name {
			s.entries = slices.DeleteFunc(s.entries, matches)
		}
	}
}

func keys(names ...string) func(entry) bool {
	return func(e entry) bool { return slices.Contains(names, e.key) }
}

// set leaves one value for the key, in the first section of that name.
func (f *ini) set(name, key, value string) {
	f.drop(name, keys(key))
	f.section(name).add(key, value)
}

func (f *ini) section(name string) *section {
	if at := slices.IndexFunc(*f, func(s *section) bool { return s.name == name }); at >= 0 {
		return (*f)[at]
	}
	*f = append(*f, &section{name: name})
	return (*f)[len(*f)-1]
}

func (s *section) add(key, value string) { s.entries = append(s.entries, entry{key, value}) }

func join[T fmt.Stringer](values []T, separator string) string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = value.String()
	}
	return strings.Join(texts, separator)
}
