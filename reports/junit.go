package reports

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/clonecheck/clonecheck/reports/internal/junit"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

func (r *Report) junit(policy Policy) ([]byte, error) {
	suite := junit.Suite{
		Name:       text.Line(fmt.Sprintf("clonecheck: %s (%s)", r.title(), r.Host.Environment)),
		Time:       junit.Seconds(r.DurationMS),
		Properties: []junit.Property{{Name: "complete", Value: fmt.Sprint(r.Complete)}},
	}
	if !r.Started.IsZero() {
		suite.Timestamp = r.Started.UTC().Format("2006-01-02T15:04:05")
	}
	for _, f := range r.facts() {
		suite.Properties = append(suite.Properties, junit.Property{Name: text.Slug(f.Name), Value: text.Line(f.Value)})
	}
	if unknown := r.Target.UnknownCapabilities; len(unknown) > 0 {
		suite.Properties = append(suite.Properties, junit.Property{Name: "unknown-capabilities", Value: text.Line(strings.Join(unknown, ", "))})
	}
	class := "clonecheck." + text.Slug(r.Target.Name+" "+r.Target.Backend+" "+r.Target.Mode)
	known := policy.entries()
	for _, c := range r.casesWorstFirst() {
		suite.Cases = append(suite.Cases, r.junitCase(c, class, policy, known))
	}
	// These fail the run without failing a case, and a test view must not look green then.
	if breaches := r.breaches(policy, known); len(breaches) > 0 && r.HasVerdict() {
		suite.Cases = append(suite.Cases, junit.Case{
			Name: "policy", Class: class, Time: junit.Seconds(0),
			Failure: &junit.Problem{Message: breaches[0], Detail: strings.Join(breaches, "\n")},
		})
	}
	return junit.Marshal(suite)
}

// junitCase is a failure exactly if the case makes the run exit 1. A known failure is skipped, and says so, as is
// one below Policy.FailOn.
func (r *Report) junitCase(c Case, class string, policy Policy, known entries) junit.Case {
	result := junit.Case{Name: text.Line(c.ID), Class: class, Time: junit.Seconds(c.DurationMS), Output: CaseLine(c)}
	if c.Basis != "" {
		result.Output += "\nbasis: " + string(c.Basis)
	}
	for _, unproven := range c.Unproven {
		result.Output += "\nunproven: " + text.Line(unproven.Requirement+": "+unproven.What)
	}
	for _, note := range c.Evidence.Notes {
		result.Output += "\nnote: " + text.Line(note)
	}
	severity, harm := worst(c.Evidence.Checks)
	outcome := Requirement{Outcome: cmp.Or(c.Outcome, Error), Lacks: c.Lacks, Severity: severity}
	if c.Outcome == Blocked {
		outcome.BlockedBy = c.BlockedBy
	}
	problem := &junit.Problem{Message: text.Line(outcome.Verdict() + ": " + strings.TrimSpace(harm+" "+c.Reason))}
	problem.Detail = FailureDetail(c, "")
	for _, cause := range viewCauses(r.KnownFaults, c) {
		problem.Detail += fmt.Sprintf("    known:    %s\n    explains: %s\n    cause:    %s\n", text.Line(cause.Name()), text.Line(cause.Subjects), text.Line(cause.Reason()))
	}
	switch unexcused, excuses := known.sift(policy.counted(r.faults(c))); {
	case c.broke():
		result.Error = problem
	case len(unexcused) > 0:
		if len(excuses) > 0 {
			// The case's reason may be a known failure's.
			problem.Message = text.Clip(text.Line(describe(unexcused)), detailLimit)
		}
		problem.Type, result.Failure = string(unexcused[0].severity), problem
	case len(excuses) > 0:
		problem.Message = fmt.Sprintf("known failure, excused by %s; %s", text.Line(strings.Join(excuses, ", ")), problem.Message)
		result.Skipped = problem
	case c.Outcome == Fail:
		problem.Message = fmt.Sprintf("below --fail-on %s; %s", policy.FailOn, problem.Message)
		result.Skipped = problem
	case c.Outcome != Pass:
		result.Skipped = problem
	case problem.Detail != "":
		result.Output += "\n" + problem.Detail
	}
	return result
}
