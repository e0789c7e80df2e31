package harness

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

// Subjecter is an item for None that names its own subject, such as a register without its values.
type Subjecter interface{ Subject() string }

var (
	// ordinal numbers a VP, a VM or a round. Which of them shows a fault varies from run to run.
	ordinal = lazy.Regexp(`\b(VP|clone|source|pause|restore|snapshot|call|byte)([ -])\d+\b`)
	// numeral is a word with a digit at its start, or a long hexadecimal one: a count, a time or a random name.
	numeral = lazy.Regexp(`\b(\d[\w.µ]*|[[:xdigit:]]{8,})`)
)

// mostSubjects is the report schema's limit for one check.
const mostSubjects = 1000

func (c Checker) subjectsOf(what string) (subjects []string) {
	if c.subjects == nil {
		c.subjects = []string{what}
	}
	for _, subject := range c.subjects {
		subject = clip(ordinal().ReplaceAllString(subject, "$1${2}N"))
		if !slices.Contains(subjects, subject) && len(subjects) < mostSubjects {
			subjects = append(subjects, subject)
		}
	}
	return subjects
}

func itemSubject(what string, item any) string {
	if named, ok := item.(Subjecter); ok {
		return named.Subject()
	}
	return what + ": " + numeral().ReplaceAllString(fmt.Sprint(item), "N")
}

// stepSubject is Failf's message without the text of errors, and without numbers.
func stepSubject(format string, args []any) string {
	args = slices.Clone(args)
	for i, arg := range args {
		if _, isError := arg.(error); isError {
			args[i] = "an error"
		}
	}
	return numeral().ReplaceAllString(fmt.Sprintf(format, args...), "N")
}
