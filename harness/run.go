package harness

import (
	"cmp"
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

// CaseTimeout is the timeout of a case on hardware; see platform.Platform.Scale.
const CaseTimeout = 3 * time.Minute

// Run runs a case, and returns its result and its logs by their relative names.
func (s *Session) Run(ctx context.Context, c Case) (reports.Case, map[string][]byte) {
	return s.runAcrossBuilds(ctx, c, nil)
}

// RunMoved runs Case.Moved on the second host, and adds to the result that Run gave on the first.
func (s *Session) RunMoved(ctx context.Context, c Case, first reports.Case) (reports.Case, map[string][]byte) {
	c.Run, c.Moved = c.Moved, nil
	result, logs := s.runAcrossBuilds(ctx, c, &first)
	result.DurationMS += first.DurationMS
	return result, logs
}

// Do runs the work of a command as Run runs a case, with its time limit, clean-ups and shared values. The
// work's checks name no requirement, and it passes without any. A failed check makes it fail.
func (s *Session) Do(ctx context.Context, needs []adapter.Capability, work func(*T)) (reports.Case, map[string][]byte) {
	return s.run(ctx, Case{Needs: needs, Run: work}, nil, nil)
}

// run runs a case once. Builds is nil for the work of a command.
func (s *Session) run(ctx context.Context, c Case, builds *buildRun, first *reports.Case) (reports.Case, map[string][]byte) {
	if _, err := s.Describe(ctx); err != nil {
		return c.Result(reports.Error, clip(err.Error())), nil
	}
	c, obstacle := s.fit(c)
	if ruled := s.ruledOut(c, obstacle); ruled != nil {
		result := c.Result(ruled.outcome, ruled.reason)
		result.Lacks = ruled.lacks
		return result, nil
	}
	started := time.Now()
	t, err := s.newT(c, builds)
	if err != nil {
		return c.Result(reports.Error, err.Error()), nil
	}
	defer os.RemoveAll(t.dir)
	if first != nil {
		t.result.Evidence, t.result.Unproven = first.Evidence, first.Unproven
		t.prefix = "moved-"
	}
	t.run(ctx, c)

	result := t.verdict(c)
	logs := collectLogs(t.dir, result)
	if slices.Contains([]reports.Outcome{reports.Fail, reports.Blocked, reports.Error}, result.Outcome) {
		// Whatever state the target is in, the next case must not inherit it.
		s.StopTarget()
		if text := t.target.stderr.Bytes(); len(text) > 0 {
			logs["adapter.log"] = text
		}
	}
	if t.target.observer != nil {
		// Tracing slows every exit, so no later case may inherit it.
		s.StopTarget()
	}
	result.DurationMS = time.Since(started).Milliseconds()
	return result, logs
}

func (s *Session) newT(c Case, builds *buildRun) (*T, error) {
	t := &T{
		Description: s.description, Guest: s.Guest, Platform: s.Platform(),
		session: s, load: s.load, command: builds == nil, fills: c.Fills, builds: cmp.Or(builds, &buildRun{}),
		dir: filepath.Join(s.Dir, "case"), dirs: map[string]int{}, result: c.Result("", ""),
	}
	t.Checker = Checker{t: t}
	if len(c.Requirements) == 1 {
		t.About(c.Requirements[0])
	}
	t.useTarget()
	if s.shared == nil {
		s.shared, s.failures = map[string]any{}, map[string]*setUpFailure{}
	}
	return t, errors.Join(os.RemoveAll(t.dir), os.Mkdir(t.dir, 0o700), os.MkdirAll(s.sharedDir(), 0o700))
}

// run calls the case and then its clean-ups.
func (t *T) run(ctx context.Context, c Case) {
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	t.load.start(watching)
	limit := func(what string, onHardware time.Duration) (context.Context, context.CancelFunc) {
		timeout := t.Platform.Scale(onHardware)
		return t.load.meter.WithTimeout(ctx, timeout, fmt.Errorf("%s ran out of time after it was given %v", what, timeout))
	}

	var cancel context.CancelFunc
	t.ctx, cancel = limit("the case", CaseTimeout)
	t.contain(func() {
		c.Run(t)
		// A loop that stops with its context has not checked all that it was to.
		if t.ctx.Err() != nil {
			t.Brokenf("the case was cut short: %v", context.Cause(t.ctx))
		}
		t.returned = true
	})
	cancel()
	t.ownChecks = len(t.result.Evidence.Checks)

	// The clean-ups share one limit: once it is reached, the target is about to be killed anyway.
	t.ctx, cancel = limit("the clean-up", operationTimeout)
	defer cancel()
	for _, cleanup := range slices.Backward(t.cleanups) {
		t.contain(cleanup)
	}
}

// contain calls work on a goroutine that T.end can exit.
func (t *T) contain(work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			if r := recover(); r != nil {
				t.ended = &ending{outcome: reports.Error, reason: clip(fmt.Sprintf("the case panicked: %v\n%s", r, debug.Stack()))}
			}
		}()
		work()
	}()
	<-done
}
