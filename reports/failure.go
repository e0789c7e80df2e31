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

// Finding is a Failure or a note, with the severity and the harm of the worst check that showed it.
type Finding struct {
	Failure
	Severity Severity
	Harm     string
}

// Findings returns the subjects of the case's missed checks, each once and printable, worst first.
func (c Case) Findings() (findings []Finding) {
	seen, failed, blamed := map[Failure]bool{}, map[string]bool{}, c.blamed()
	for _, check := range c.Missed() {
		ids := []string{check.Requirement}
		if check.Requirement == "" {
			ids = slices.DeleteFunc(slices.Clone(c.Requirements), func(id string) bool { return check.Fails() && !slices.Contains(blamed, id) })
		}
		for _, id := range ids {
			failed[id] = failed[id] || check.Fails()
			for _, subject := range check.failed() {
				if f := (Failure{id, subject}); !seen[f] {
					seen[f], findings = true, append(findings, Finding{f, check.Severity, check.Harm})
				}
			}
		}
	}
	for _, id := range blamed {
		if !failed[id] {
			findings = append(findings, Finding{Failure: Failure{id, subjectFailed}})
		}
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return a.Severity.Compare(b.Severity) })
	return findings
}

// Failures is Findings without the notes.
func (c Case) Failures() (failures []Failure) {
	for _, f := range c.Findings() {
		if f.Severity != Note {
			failures = append(failures, f.Failure)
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

// ComparableFindings returns the findings of two results of a case, with subjects that were made in the same way.
func ComparableFindings(before, after Case) (was, is []Finding) {
	before, after = comparableSubjects(before, after)
	return before.Findings(), after.Findings()
}

func without[V comparable](values, others []V) []V {
	return slices.DeleteFunc(slices.Clone(values), func(value V) bool { return slices.Contains(others, value) })
}
