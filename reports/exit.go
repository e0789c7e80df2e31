package reports

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// ExitCode judges the run, and gives printable reasons for any code but 0. The first code that applies wins:
//
//	2  a case is Error, or the policy requires an unknown requirement
//	3  no case showed anything, and none found that the VMM lacks a core feature
//	1  a case missed a check that reaches FailOn, was cut short or found a core feature missing, and that is no known failure;
//	   a required requirement is not Pass; or a known-failing entry is stale or unknown
func (r *Report) ExitCode(policy Policy) (code int, reasons []string) {
	r = r.judged()
	var broken, failed []string
	known := policy.entries()
	for _, c := range r.casesWorstFirst() {
		if c.broke() {
			broken = append(broken, c.ID+" "+c.breakage())
		}
		if unexcused, _ := known.sift(policy.counted(r.faults(c))); len(unexcused) > 0 {
			reason := c.ID + " " + describe(unexcused)
			if c.Outcome == Unsupported {
				reason += ": " + c.Reason
			}
			if !slices.ContainsFunc(unexcused, func(f fault) bool { return f.severity.Reaches(policy.FailOn) }) {
				reason += ", which cut it short and may hide worse"
			}
			failed = append(failed, reason)
		}
	}
	for _, id := range policy.required() {
		if _, found := r.requirement(id); !found {
			broken = append(broken, fmt.Sprintf("%s is required, but is no requirement: see 'clonecheck list'", id))
		}
	}
	failed = append(failed, r.breaches(policy, known)...)

	switch {
	case len(broken) > 0:
		code, reasons = 2, slices.Concat(broken, failed)
	case !r.HasVerdict():
		code, reasons = 3, []string{r.whyNothingRan()}
	case len(failed) > 0:
		code, reasons = 1, failed
	}
	for i, reason := range reasons {
		reasons[i] = text.Clip(text.Line(reason), detailLimit)
	}
	return code, reasons
}

// FailsRun reports whether one case is a reason for an exit code of 1 or 2.
func (r *Report) FailsRun(c Case, policy Policy) bool {
	unexcused, _ := policy.entries().sift(policy.counted(r.faults(c)))
	return c.broke() || len(unexcused) > 0
}

// breaches names, printably, the required requirements that did not pass and the wrong known-failing entries.
func (r *Report) breaches(policy Policy, known entries) []string {
	var breaches []string
	for _, id := range policy.required() {
		if q, found := r.requirement(id); found && !r.meets(q.ID, policy, known) {
			breaches = append(breaches, text.Line(fmt.Sprintf("%s is required, but its outcome is %s", q.ID, q.Verdict())))
		}
	}
	for _, e := range known {
		if problem := r.entryProblem(e, policy); problem != "" {
			breaches = append(breaches, text.Line(fmt.Sprintf("known-failing entry %s %s", e.name(), problem)))
		}
	}
	return breaches
}

// HasVerdict reports whether the run showed anything about the target.
func (r *Report) HasVerdict() bool {
	return slices.ContainsFunc(r.Cases, func(c Case) bool { return c.ran() && (c.Outcome != NotShown || c.Passes > 0) || len(r.faults(c)) > 0 })
}

func (r *Report) whyNothingRan() string {
	if i := slices.IndexFunc(r.Cases, func(c Case) bool { return c.Outcome == NotShown }); i >= 0 {
		return fmt.Sprintf("no selected case showed anything; %s left unproven: %s", r.Cases[i].ID, r.Cases[i].Reason)
	}
	for _, outcome := range []Outcome{Unavailable, Unsupported, NotApplicable} {
		if i := slices.IndexFunc(r.Cases, func(c Case) bool { return c.Outcome == outcome }); i >= 0 {
			return fmt.Sprintf("no selected case could run here; %s is %s: %s", r.Cases[i].ID, outcome.Words(), r.Cases[i].Reason)
		}
	}
	return "no case ran: every one was skipped"
}
