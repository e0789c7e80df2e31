package selftest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/reports"
)

// Verdict sums the run up, and lists what is wrong with the suite: each fault that survived a run, each false
// accusation, each variant that did not pass as it should, and each case that was aimed at and caught nothing.
func (r *Run) Verdict() (summary string, faults []string) {
	proven, aimedAt := map[string]bool{}, map[string]bool{}
	var caught, survived, variants, accused int
	for _, mutant := range r.result.Mutants {
		subject := r.subject(mutant.ID)
		accusations := accusationsOf(mutant)
		accused, faults = accused+min(len(accusations), 1), append(faults, accusations...)
		if subject.MustPass {
			wrong := wrongPasses(subject, mutant)
			variants, faults = variants+1-min(len(wrong), 1), append(faults, wrong...)
			continue
		}
		for _, attempt := range mutant.Cases {
			if attempt.Caught {
				proven[attempt.ID] = true
			}
			if slices.Contains(subject.Aim, attempt.ID) && attempt.Outcome != reports.Unavailable {
				aimedAt[attempt.ID] = true
			}
		}
		if fault := r.survival(mutant); fault != "" {
			survived, faults = survived+1, append(faults, fault)
		} else {
			caught++
		}
	}
	for _, c := range r.Cases {
		if aimedAt[c.ID] && !proven[c.ID] {
			faults = append(faults, fmt.Sprintf("case %s caught no mutant", c.ID))
		}
	}
	summary = fmt.Sprintf("%s caught by %s, %d survived, %d falsely accused, %s passed, %d unavailable on this host %v.",
		english.Plural(caught, "mutant", ""), english.Plural(len(proven), "case", ""), survived, accused,
		english.Plural(variants, "variant", ""), len(r.result.Unavailable), r.result.Unavailable)
	summary = strings.Replace(summary, " []", "", 1)
	if quick, all := r.quickCatches(); all > 0 && r.Pattern == "" {
		share := fmt.Sprintf("The quick cases caught %d of the %d mutants of core requirements", quick, all)
		if summary += "\n" + share + "."; 5*quick < 4*all {
			faults = append(faults, share+", which is under four in five")
		}
	}
	return summary, faults
}

// quickCatches counts the mutants of Core, and those of them that a quick case has caught.
func (r *Run) quickCatches() (quick, all int) {
	for _, mutant := range r.result.Mutants {
		if mutant.Kind != "" || !slices.ContainsFunc(mutant.Requirements, func(id string) bool { return slices.Contains(r.Core, id) }) {
			continue
		}
		if all++; slices.ContainsFunc(r.Cases, func(c harness.Case) bool { return c.Quick && slices.Contains(mutant.CaughtBy, c.ID) }) {
			quick++
		}
	}
	return quick, all
}

// survival says in how many runs a mutant went uncaught, or returns nothing.
func (r *Run) survival(mutant Mutant) string {
	missed := 0
	for round := range r.rounds() {
		if !mutant.caughtIn(round) {
			missed++
		}
	}
	switch {
	case missed == 0:
		return ""
	case r.rounds() == 1:
		return fmt.Sprintf("mutant %s survived: %s", mutant.ID, mutant.Title)
	}
	return fmt.Sprintf("mutant %s survived %d of %d runs: %s", mutant.ID, missed, r.rounds(), mutant.Title)
}

func accusationsOf(mutant Mutant) (faults []string) {
	for _, attempt := range mutant.Cases {
		for _, check := range attempt.Accused {
			faults = append(faults, reports.Printable(fmt.Sprintf("case %s accused mutant %s of breaking %s: %s: expected %.80s, observed %.200s",
				attempt.ID, mutant.ID, check.Requirement, check.What, check.Expected, check.Observed)))
		}
	}
	return faults
}

// wrongPasses lists the aimed cases that a conforming variant or an unseen lie did not pass as it should.
func wrongPasses(subject Subject, mutant Mutant) (faults []string) {
	for _, attempt := range mutant.Cases {
		switch {
		case !slices.Contains(subject.Aim, attempt.ID) || attempt.Outcome == reports.Unavailable:
		case attempt.Outcome != reports.Pass:
			faults = append(faults, fmt.Sprintf("variant %s must pass %s, and its outcome is %s", mutant.ID, attempt.ID, attempt.Outcome))
		case subject.Unseen && attempt.Basis != reports.Reported:
			faults = append(faults, fmt.Sprintf("case %s believed the lie of %s, and its basis is %q", attempt.ID, mutant.ID, attempt.Basis))
		}
	}
	return faults
}
