package harness

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
)

// AcrossBuilds is the requirement that a snapshot from another build restores and keeps all the others, or is refused.
const AcrossBuilds = "LIFE-8"

// buildRun is one run of a case on a target that restores with another build than it boots.
type buildRun struct {
	// control has the build that boots restore too.
	control bool

	mu       sync.Mutex
	restored int
	// refusal is the error of the latest restore, if that was refused.
	refusal error
}

func (b *buildRun) record(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refusal = nil
	if failure, ok := errors.AsType[*adapter.Error](err); ok && failure.IsRefusal() {
		b.refusal = failure
	} else if err == nil {
		b.restored++
	}
}

// runAcrossBuilds runs a case, and if it fails with another build's restores, again with one build. What fails only
// in the first run also fails AcrossBuilds. A snapshot that only the other build refuses leaves nothing to judge.
func (s *Session) runAcrossBuilds(ctx context.Context, c Case, first *reports.Case) (reports.Case, map[string][]byte) {
	across, control := &buildRun{}, &buildRun{control: true}
	result, logs := s.run(ctx, c, across, first)
	failed := failedChecks(result.Evidence.Checks)
	if s.description.OtherBuild == "" || len(failed) == 0 || slices.Contains(c.Requirements, AcrossBuilds) {
		return result, logs
	}
	// Neither run may inherit a failed set-up from the other.
	clear(s.failures)
	alone, _ := s.run(ctx, c, control, first)
	clear(s.failures)
	duration := result.DurationMS + alone.DurationMS
	if across.refusal != nil && control.restored > across.restored {
		result, logs = c.Result(reports.NotApplicable, clip("the restoring build refuses the snapshot: "+across.refusal.Error())), nil
	} else {
		chargeBuilds(&result, alone)
	}
	result.DurationMS = duration
	return result, logs
}

// chargeBuilds adds a failed check of AcrossBuilds for each failure that the run with one build did not have.
func chargeBuilds(result *reports.Case, alone reports.Case) {
	if !slices.Contains([]reports.Outcome{reports.Pass, reports.Fail, reports.Blocked}, alone.Outcome) {
		result.Unproven = append(result.Unproven, reports.Unproven{
			Requirement: AcrossBuilds, What: clip("that " + result.ID + " fails with one build too: " + alone.Reason),
		})
		return
	}
	var anyway []string
	for _, check := range failedChecks(alone.Evidence.Checks) {
		anyway = append(anyway, check.Subjects...)
	}
	for _, check := range failedChecks(result.Evidence.Checks) {
		check.Subjects = slices.DeleteFunc(slices.Clone(check.Subjects), func(subject string) bool { return slices.Contains(anyway, subject) })
		if len(check.Subjects) > 0 {
			check.Requirement, check.What = AcrossBuilds, clip("only with another build's restore: "+check.What)
			result.Evidence.Checks = append(result.Evidence.Checks, check)
		}
	}
}
