package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
)

// CaseTimeout is how long a case may take on hardware. It scales as Patience does.
const CaseTimeout = 3 * time.Minute

// Run runs a case, and returns its result and its logs by their relative names.
func (s *Session) Run(ctx context.Context, c Case) (reports.Case, map[string][]byte) {
	description, err := s.Describe(ctx)
	if err != nil {
		return c.Result(reports.Error, clip(err.Error())), nil
	}
	if outcome, reason := ruledOut(c, description); outcome != "" {
		return c.Result(outcome, reason), nil
	}
	started := time.Now()
	t := &T{
		Description: description, Guest: s.Guest, Environment: s.Host().Environment,
		session: s, dir: filepath.Join(s.Dir, "case"), dirs: map[string]int{}, result: c.Result("", ""),
	}
	t.useTarget()
	if s.shared == nil {
		s.shared = map[string]*sharedValue{}
	}
	if err := errors.Join(os.RemoveAll(t.dir), os.Mkdir(t.dir, 0o700), os.MkdirAll(s.sharedDir(), 0o700)); err != nil {
		return c.Result(reports.Error, err.Error()), nil
	}
	defer os.RemoveAll(t.dir)
	t.run(ctx, c)

	result := t.result
	result.Outcome, result.Reason = t.verdict()
	if reason := s.breakage(t, result.Outcome); reason != "" {
		result.Outcome, result.Reason = reports.Error, clip(reason)
	}
	if slices.ContainsFunc(c.Needs, func(need adapter.Capability) bool { return slices.Contains(description.HarnessProvides, need) }) {
		result.ProvidedBy = reports.ByHarness
	}
	logs := collectLogs(t.dir, result.Outcome != reports.Pass)
	if result.Outcome == reports.Fail || result.Outcome == reports.Error {
		// Whatever state the target is in, the next case must not inherit it.
		s.StopTarget()
		if text := t.target.stderr.Bytes(); len(text) > 0 {
			logs["adapter.log"] = text
		}
	}
	result.DurationMS = time.Since(started).Milliseconds()
	return result, logs
}

// run calls the case and then its clean-ups, each on a goroutine that T.end can exit.
func (t *T) run(ctx context.Context, c Case) {
	contain := func(timeout time.Duration, parent context.Context, work func()) {
		var cancel context.CancelFunc
		t.ctx, cancel = context.WithTimeout(parent, t.Patience(timeout))
		defer cancel()
		done := make(chan struct{})
		go func() {
			defer close(done)
			defer func() {
				if r := recover(); r != nil {
					t.ended = &ending{reports.Error, clip(fmt.Sprintf("the case panicked: %v\n%s", r, debug.Stack()))}
				}
			}()
			work()
		}()
		<-done
	}
	contain(CaseTimeout, ctx, func() {
		t.stalls = watchStalls(t.ctx)
		c.Run(t)
		// A loop that stops with its context has not checked all that it was to.
		if t.ctx.Err() != nil {
			t.Brokenf("the case was cut short: %v", context.Cause(t.ctx))
		}
		t.returned = true
	})
	// Once one clean-up has run out of time, the target is about to be killed anyway.
	cleaning, cancel := context.WithTimeout(ctx, t.Patience(15*time.Second))
	defer cancel()
	for _, cleanup := range slices.Backward(t.cleanups) {
		contain(CaseTimeout, cleaning, cleanup)
	}
}
