package reports

import (
	"cmp"
	"slices"
)

// Repeated adds one more run to the result of a case, which starts as Skipped. The result shows the first run
// with the worst outcome, and gains from the other runs whatever could change a requirement's verdict.
func (c Case) Repeated(run Case) Case {
	kept, other := c, run
	if run.Worse(c) {
		kept, other = run, c
	}
	kept.count(c, run)

	evidence := &kept.Evidence
	evidence.Checks, evidence.Notes = slices.Clip(evidence.Checks), slices.Clip(evidence.Notes)
	before := len(evidence.Checks) + len(evidence.Notes)
	// Only the first error is noted, so that the result does not grow with the runs.
	if other.Outcome == Error && kept.Outcome != Error && (c.Errors == 0 || c.Outcome == Error) {
		evidence.Notes = union(evidence.Notes, "another run ended in an error: "+other.Reason)
	}
	for _, check := range other.Evidence.Checks {
		alike, subjects := false, check.failed()
		for _, k := range evidence.Checks {
			if k.Requirement == check.Requirement && k.Held == check.Held && k.Source == check.Source && (k.Held || k.Severity == check.Severity) {
				alike, subjects = true, without(subjects, k.failed())
			}
		}
		if len(subjects) > 0 || !alike && (check.Source == FromAdapter || kept.Outcome == NotShown) {
			evidence.Checks = append(evidence.Checks, check)
		}
	}
	kept.OnTrust = kept.OnTrust || other.OnTrust
	kept.BlockedBy = cmp.Or(kept.BlockedBy, other.BlockedBy)
	if len(evidence.Checks)+len(evidence.Notes) > before {
		evidence.Files = union(evidence.Files, other.Evidence.Files...)
	}
	for _, unproven := range other.Unproven {
		if !kept.leavesUnproven(unproven.Requirement) {
			kept.Unproven = append(slices.Clip(kept.Unproven), unproven)
		}
	}
	return kept
}

// count sets c's counts to those of the earlier runs and one more.
func (c *Case) count(earlier, run Case) {
	plus := func(count int, one bool) int {
		if one {
			count++
		}
		return count
	}
	c.Runs, c.Passes, c.Errors = plus(earlier.Runs, !run.couldNotRun()), plus(earlier.Passes, run.Outcome == Pass), plus(earlier.Errors, run.broke())
	c.FailedRuns, c.ConcludedRuns = plus(earlier.FailedRuns, run.Outcome == Fail), plus(earlier.ConcludedRuns, run.Concluded())

	names := func(c Case) (names []string) {
		for _, f := range c.Findings() {
			names = append(names, f.String())
		}
		return names
	}
	was, is := names(earlier), names(run)
	// A run that was cut short says nothing of the checks that it never reached.
	c.Intermittent = earlier.Intermittent
	if run.Concluded() {
		c.Intermittent = union(c.Intermittent, without(was, is)...)
	}
	if earlier.ConcludedRuns > 0 {
		c.Intermittent = union(c.Intermittent, without(is, was)...)
	}
	if c.SeenIn = nil; c.Runs < 2 || len(was)+len(is) == 0 {
		return
	}
	c.SeenIn = map[string]int{}
	for _, name := range was {
		c.SeenIn[name] = max(earlier.SeenIn[name], 1)
	}
	for _, name := range is {
		c.SeenIn[name]++
	}
}

// Worse reports whether c's outcome would replace other's in Repeated.
func (c Case) Worse(other Case) bool {
	order := []Outcome{Skipped, Pass, NotShown, NotApplicable, Unavailable, Unsupported, Error, Blocked, Fail}
	return slices.Index(order, cmp.Or(c.Outcome, Error)) > slices.Index(order, cmp.Or(other.Outcome, Error))
}

func union[V comparable](values []V, more ...V) []V {
	for _, value := range more {
		if !slices.Contains(values, value) {
			values = append(slices.Clip(values), value)
		}
	}
	return values
}
