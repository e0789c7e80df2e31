package harness

import (
	"context"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
)

// OutcomeError is work that did not pass, with the outcome that a case would have had.
type OutcomeError struct {
	Outcome reports.Outcome
	Reason  string
}

func (e *OutcomeError) Error() string { return e.Reason }

// Perform runs a command's work with a case's time limit, clean-ups and templates. Its error is an *OutcomeError.
func Perform[Result any](ctx context.Context, s *Session, needs []adapter.Capability, work func(*T) Result) (result Result, err error) {
	done, _ := s.Do(ctx, needs, func(t *T) { result = work(t) })
	if done.Outcome != reports.Pass {
		return result, &OutcomeError{done.Outcome, done.Reason}
	}
	return result, nil
}
