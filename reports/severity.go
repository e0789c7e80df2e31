package reports

import (
	"fmt"
	"slices"
)

// Severity is what the failure of a check does to an ordinary Linux guest. It is empty in a report from before
// severities.
type Severity string

// The severities, worst first.
const (
	// Critical: the guest crashes, hangs, loses data, or shares memory, disk or its kernel's random state with another.
	Critical Severity = "critical"
	// Major: the guest runs, but wrongly.
	Major Severity = "major"
	// Minor: the guest suffers only under an unusual condition, or a failure that only injection causes.
	Minor Severity = "minor"
	// Note: the guest sees a different value and nothing else, or the VMM only lacks a precaution. It fails nothing.
	Note Severity = "note"
)

var severities = []Severity{Critical, Major, Minor, Note}

// Validate rejects what is no severity. Callers prefix the error with the flag's name.
func (s Severity) Validate() error {
	if !slices.Contains(severities, s) {
		return fmt.Errorf("is %q; use critical, major, minor or note", s)
	}
	return nil
}

// Compare sorts the worse severity first. A failure without one may be of any, so it comes before all.
func (s Severity) Compare(other Severity) int {
	return slices.Index(severities, s) - slices.Index(severities, other)
}

// words follow an outcome.
func (s Severity) words() string {
	if s == Note {
		return "with notes"
	}
	return string(s)
}

// Reaches reports whether a missed check of this severity fails a run whose Policy.FailOn is lowest.
func (s Severity) Reaches(lowest Severity) bool {
	if lowest.Validate() != nil {
		lowest = Minor
	}
	return s.Compare(lowest) <= 0
}

// Fails reports whether the check fails its requirement: it was missed, and is more than a note.
func (c Check) Fails() bool { return !c.Held && c.Severity != Note }

// Missed returns the case's checks that did not hold, notes included, worst first.
func (c Case) Missed() []Check { return worstMissed(c.Evidence.Checks) }

func worstMissed(checks []Check) []Check {
	missed := slices.DeleteFunc(slices.Clone(checks), func(check Check) bool { return check.Held })
	slices.SortStableFunc(missed, func(a, b Check) int { return a.Severity.Compare(b.Severity) })
	return missed
}

// brokenChecks is Missed without the notes.
func (c Case) brokenChecks() []Check {
	return slices.DeleteFunc(c.Missed(), func(check Check) bool { return !check.Fails() })
}

// worst returns the severity and the harm of the worst missed check, if there is one.
func worst(checks []Check) (Severity, string) {
	if missed := worstMissed(checks); len(missed) > 0 {
		return missed[0].Severity, missed[0].Harm
	}
	return "", ""
}

// Severity is that of the case's worst missed check.
func (c Case) Severity() Severity {
	severity, _ := worst(c.Evidence.Checks)
	return severity
}

// casesWorstFirst puts the cases with a severity before the others.
func (r *Report) casesWorstFirst() []Case {
	rank := func(c Case) int { return slices.Index(append(slices.Clip(severities), ""), c.Severity()) }
	return slices.SortedStableFunc(slices.Values(r.Cases), func(a, b Case) int { return rank(a) - rank(b) })
}
