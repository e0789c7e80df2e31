package reports

import (
	"cmp"
	"fmt"

	"github.com/clonecheck/clonecheck/reports/internal/junit"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

func (r *Report) junit() ([]byte, error) {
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
	for _, c := range r.Cases {
		result := junit.Case{
			Name:   text.Line(c.ID),
			Class:  "clonecheck." + text.Slug(r.Target.Name+" "+r.Target.Backend),
			Time:   junit.Seconds(c.DurationMS),
			Output: CaseLine(c),
		}
		for _, note := range c.Evidence.Notes {
			result.Output += "\nnote: " + text.Line(note)
		}
		problem := &junit.Problem{Message: text.Line(fmt.Sprintf("%s: %s", cmp.Or(c.Outcome, Error), c.Reason))}
		switch {
		case c.Outcome == Pass:
		case c.Outcome == Fail:
			problem.Detail, result.Failure = FailureDetail(c, ""), problem
		case c.broke():
			problem.Detail, result.Error = FailureDetail(c, ""), problem
		default:
			result.Skipped = problem
		}
		suite.Cases = append(suite.Cases, result)
	}
	return junit.Marshal(suite)
}
