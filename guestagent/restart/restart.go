// Package restart reads the list of what the agent starts afresh in each clone.
package restart

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/clonecheck/clonecheck/internal/lazy"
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

// Add takes names that are set apart by commas or white space. A # starts a comment.
func (l *List) Add(text string) error {
	text, _, err := transform.String(encoding.BOMOverride(encoding.UTF8.NewDecoder()), text)
	if err != nil {
		return err
	}
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		line, _, _ = strings.Cut(line, "#")
		for name := range strings.FieldsFuncSeq(line, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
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
	}
	return nil
}
