package reports

import (
	"fmt"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// Policy is what the user asks of a run, beyond that no case fails. Letter case does not matter in it.
type Policy struct {
	// Require are the IDs of requirements that must be Pass.
	Require []string
	// KnownFailing are the IDs of cases and requirements whose failure is expected.
	KnownFailing []string
}

// ExitCode judges the run, and gives printable reasons for any code but 0. The first code that applies wins:
//
//	2  a case is Error, or the policy requires an unknown requirement
//	3  no case passed or failed
//	1  a case failed, a required requirement is not Pass, or a known-failing entry is stale or unknown
func (r *Report) ExitCode(policy Policy) (code int, reasons []string) {
	r = r.judged()
	var broken, failed []string
	for _, c := range r.Cases {
		switch {
		case c.broke():
			broken = append(broken, fmt.Sprintf("%s ended in an error: %s", c.ID, c.Reason))
		case c.Outcome == Fail && !policy.expects(c.ID) && !slices.ContainsFunc(c.Requirements, policy.expects):
			failed = append(failed, c.ID+" failed")
		}
	}
	for _, id := range distinct(policy.Require) {
		requirement, found := r.requirement(id)
		switch {
		case !found:
			broken = append(broken, fmt.Sprintf("%s is required, but is no requirement: see 'clonecheck list'", id))
		case !r.meets(requirement, policy):
			failed = append(failed, fmt.Sprintf("%s is required, but its outcome is %s", requirement.ID, requirement.Outcome))
		}
	}
	for _, id := range distinct(policy.KnownFailing) {
		if problem := r.entryProblem(id); problem != "" {
			failed = append(failed, fmt.Sprintf("known-failing entry %s %s", id, problem))
		}
	}

	switch {
	case len(broken) > 0:
		code, reasons = 2, slices.Concat(broken, failed)
	case !slices.ContainsFunc(r.Cases, Case.ran):
		code, reasons = 3, []string{r.whyNothingRan()}
	case len(failed) > 0:
		code, reasons = 1, failed
	}
	for i, reason := range reasons {
		reasons[i] = text.Clip(text.Line(reason), detailLimit)
	}
	return code, reasons
}

func (p Policy) expects(id string) bool {
	return slices.ContainsFunc(p.KnownFailing, func(entry string) bool { return strings.EqualFold(entry, id) })
}

// meets reports whether a requirement would pass but for expected failures. Listing one requirement does not
// excuse another that shares a case with it.
func (r *Report) meets(requirement Requirement, policy Policy) bool {
	excused := Report{Requirements: []Requirement{requirement}, Cases: r.casesOf(requirement.ID)}
	for i, c := range excused.Cases {
		if c.Outcome == Fail && (policy.expects(c.ID) || policy.expects(requirement.ID)) {
			excused.Cases[i].Outcome = Pass
		}
	}
	excused.Judge()
	return excused.Requirements[0].Outcome == Pass
}

// entryProblem says what is wrong with a known-failing entry. It is stale only once the run has shown that it
// excuses nothing, which a case that was not selected, or that this host cannot run, does not show.
func (r *Report) entryProblem(id string) string {
	const stale = "is stale, since its outcome is %s: remove it"
	if requirement, found := r.requirement(id); found {
		mayFail := func(c Case) bool {
			return c.Outcome != Pass && c.Outcome != Unsupported && (c.Outcome != Unavailable || !c.Optional)
		}
		if requirement.Outcome == Unavailable || slices.ContainsFunc(r.casesOf(requirement.ID), mayFail) {
			return ""
		}
		return fmt.Sprintf(stale, requirement.Outcome)
	}
	i := slices.IndexFunc(r.Cases, func(c Case) bool { return strings.EqualFold(c.ID, id) })
	switch {
	case i < 0:
		return "names no case or requirement: see 'clonecheck list'"
	case r.Cases[i].Outcome == Pass || r.Cases[i].Outcome == Unsupported:
		return fmt.Sprintf(stale, r.Cases[i].Outcome)
	}
	return ""
}

func (r *Report) whyNothingRan() string {
	for _, outcome := range []Outcome{Unavailable, Unsupported} {
		if i := slices.IndexFunc(r.Cases, func(c Case) bool { return c.Outcome == outcome }); i >= 0 {
			return fmt.Sprintf("no selected case could run here; %s is %s: %s", r.Cases[i].ID, outcome, r.Cases[i].Reason)
		}
	}
	return "no case ran: every one was skipped"
}

func (r *Report) requirement(id string) (Requirement, bool) {
	for _, requirement := range r.Requirements {
		if strings.EqualFold(requirement.ID, id) {
			return requirement, true
		}
	}
	return Requirement{}, false
}

func distinct(ids []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		repeated := seen[strings.ToLower(id)]
		seen[strings.ToLower(id)] = true
		return repeated
	})
}
