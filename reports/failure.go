package reports

import (
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// Failure is one thing that a case found wrong, such as one lost register. The same fault of a VMM gives the
// same Failure in every run, so known-failing lists and diffs compare these.
type Failure struct {
	Requirement, Subject string
}

func (f Failure) String() string { return f.Requirement + ": " + f.Subject }

// The subjects of what no check shows.
const (
	subjectFailed      = "failed"
	subjectBlocked     = string(Blocked)
	subjectUnsupported = string(Unsupported)
)

// listSyntax is what a known-failing list would not read as a part of a subject.
var listSyntax = lazy.Regexp(`(?i)#|//|intermittent`)

// Failures returns the subjects of the case's failed checks, each once and printable. Notes are not among them.
func (c Case) Failures() (failures []Failure) {
	for _, id := range c.blamed() {
		first := len(failures)
		for _, check := range c.checksFor(id) {
			for _, subject := range check.failed() {
				if check.Fails() {
					failures = union(failures, Failure{id, subject})
				}
			}
		}
		if len(failures) == first {
			failures = append(failures, Failure{id, subjectFailed})
		}
	}
	return failures
}

// failed returns the printable subjects of a failed check, and none for one that held.
func (c Check) failed() (subjects []string) {
	if c.Held {
		return nil
	}
	if subjects = slices.Clone(c.Subjects); len(subjects) == 0 {
		subjects = inferSubjects(c)
	}
	for i, subject := range subjects {
		subjects[i] = strings.Join(strings.Fields(listSyntax().ReplaceAllString(text.Clip(text.Line(subject), 500), " ")), " ")
		if sameSubject(subjects[i], "") {
			subjects[i] = subjectFailed
		}
	}
	return subjects
}

// Concluded reports whether the case ran to its end, so that a failure which it does not show is not there.
func (c Case) Concluded() bool {
	return c.ran() && c.Outcome != NotShown && !c.broke() && c.BlockedBy == ""
}

// CompareFailures returns the failures that only the earlier result of a case has, and those of only the later.
func CompareFailures(before, after Case) (gone, added []Failure) {
	before, after = comparableSubjects(before, after)
	was, is := before.Failures(), after.Failures()
	return without(was, is), without(is, was)
}

func without[V comparable](values, others []V) []V {
	return slices.DeleteFunc(slices.Clone(values), func(value V) bool { return slices.Contains(others, value) })
}
