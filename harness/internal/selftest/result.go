package selftest

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/reports"
)

// Result is the content of File.
type Result struct {
	Schema int `json:"schema"`
	// Complete is false until every selected mutant has been tried.
	Complete bool     `json:"complete"`
	Mutants  []Mutant `json:"mutants"`
	// Unavailable lists the mutants whose fault needs hardware that this host lacks. They are not in Mutants.
	Unavailable []string `json:"unavailable"`
}

// Mutant is what became of one subject.
type Mutant struct {
	ID           string   `json:"id"`
	Title        string   `json:"title"`
	Kind         string   `json:"kind,omitempty"`
	Requirements []string `json:"requirements"`
	Also         []string `json:"also,omitempty"`
	CaughtBy     []string `json:"caught_by"`
	// Cases is each case that ran against it.
	Cases []Attempt `json:"cases"`
}

// Attempt is one case against one mutant.
type Attempt struct {
	ID string `json:"id"`
	// Run counts the repetitions from 1.
	Run     int             `json:"run"`
	Outcome reports.Outcome `json:"outcome"`
	Reason  string          `json:"reason"`
	Basis   reports.Basis   `json:"basis,omitempty"`
	// Caught says that a check of one of the mutant's requirements was missed, if only as a note.
	Caught bool `json:"caught,omitempty"`
	// Severity is that of the worst such check.
	Severity reports.Severity `json:"severity,omitempty"`
	// Accused holds the first missed check of each requirement that the mutant does not break.
	Accused    []reports.Check `json:"accused,omitempty"`
	DurationMS int64           `json:"duration_ms"`
	// Files are the logs of a case that made a false accusation, or that neither passed nor caught the mutant.
	Files []string `json:"files,omitempty"`
}

func (m Mutant) caughtIn(round int) bool {
	return slices.ContainsFunc(m.Cases, func(a Attempt) bool { return a.Caught && a.Run == round+1 })
}

// judge sorts a case's missed checks into those that catch the subject and those that accuse it falsely. Notes
// count as failures do, since the in-tree VMM earns none.
func judge(subject Subject, id string, round int, c reports.Case) Attempt {
	attempt := Attempt{ID: id, Run: round + 1, Outcome: c.Outcome, Reason: c.Reason, DurationMS: c.DurationMS, Basis: basisOf(subject, c)}
	broken := !subject.MustPass
	for _, check := range c.Missed() {
		if attempt.Reason == "" {
			attempt.Reason = fmt.Sprintf("%s: expected %s, observed %s", check.What, check.Expected, check.Observed)
		}
		switch {
		case broken && slices.Contains(subject.Requirements, check.Requirement):
			attempt.Caught, attempt.Severity = true, cmp.Or(attempt.Severity, check.Severity)
		case slices.Contains(subject.Also, check.Requirement):
		case !slices.ContainsFunc(attempt.Accused, func(other reports.Check) bool { return other.Requirement == check.Requirement }):
			attempt.Accused = append(attempt.Accused, check)
		}
	}
	return attempt
}

// withoutKnown returns a case's checks, but for the failed ones that find nothing new.
func withoutKnown(c reports.Case, known []reports.Finding) []reports.Check {
	return slices.DeleteFunc(slices.Clone(c.Evidence.Checks), func(check reports.Check) bool {
		alone := reports.Case{Evidence: reports.Evidence{Checks: []reports.Check{check}}}
		findings := alone.Findings()
		return len(findings) > 0 && !slices.ContainsFunc(findings, func(f reports.Finding) bool { return !slices.Contains(known, f) })
	})
}

// basisOf returns the basis that a report with this case would give the subject's first requirement.
func basisOf(subject Subject, c reports.Case) reports.Basis {
	report := reports.Report{Requirements: []reports.Requirement{{ID: subject.Requirements[0]}}, Cases: []reports.Case{c}}
	report.Judge()
	return report.Requirements[0].Basis
}

// word sums an attempt up for the progress line.
func (a Attempt) word(subject Subject) string {
	switch {
	case len(a.Accused) > 0:
		return "ACCUSED"
	case a.Caught:
		return "CAUGHT"
	case a.Outcome == reports.Unavailable:
		return "not run"
	case a.Outcome == reports.Fail || a.Outcome == reports.Blocked:
		return "also"
	case a.Outcome != reports.Pass:
		return "unclear"
	case !subject.MustPass && slices.Contains(subject.Aim, a.ID):
		return "missed"
	}
	return "passed"
}
