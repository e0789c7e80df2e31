// Package restart reads the list of what the agent starts afresh in each clone.
package restart

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/internal/textfile"
)

// File is the list in a guest's image.
const File = "/etc/clonecheck/restart"

// List is what to restart.
type List struct {
	// Units are services of systemd.
	Units []string
	// Workload is the agent's own command. Notifies says that it sends READY=1.
	Workload, Notifies bool
}

var serviceName = lazy.Regexp(`^[\w:.\\-]+(@[\w:.@\\-]+)?\.service$`)

// maxFileBytes is room for thousands of names.
const maxFileBytes = 1 << 20

// ReadFile returns the list at path, which is empty if there is no such file. A # starts a comment.
func ReadFile(path string) (List, error) {
	var list List
	text, err := textfile.ReadFile(path, maxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		if target, err := os.Readlink(path); err == nil {
			return list, fmt.Errorf("%s is a link to %s, which does not exist", path, target)
		}
		return list, nil
	}
	if err != nil {
		return list, fmt.Errorf("%s: %w", path, err)
	}
	for i, line := range strings.Split(text, "\n") {
		names, _, _ := strings.Cut(line, "#")
		if err := list.Add(names); err != nil {
			return List{}, fmt.Errorf("%s: line %d: %w", path, i+1, err)
		}
	}
	return list, nil
}

// Add takes names that are set apart by commas or white space.
func (l *List) Add(names string) error {
	for name := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		switch {
		case name == "workload":
			l.Workload = true
		case name == "workload:notify":
			l.Workload, l.Notifies = true, true
		case !serviceName().MatchString(name):
			return fmt.Errorf("%.80q cannot be restarted: name a service in full, as in app.service, or workload or workload:notify", name)
		case !slices.Contains(l.Units, name):
			l.Units = append(l.Units, name)
		}
	}
	return nil
}
