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

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/hostinfo"
	"github.com/clonecheck/clonecheck/reports"
)

// CaseTimeout is how long a case may take on hardware. It scales as Patience does.
const CaseTimeout = 3 * time.Minute

// Session runs cases one after another, on the host of the VMM.
type Session struct {
	// Adapter is the command that starts the adapter, or the single word "unix:PATH" to attach to one.
	Adapter []string
	Guest   Guest
	// Dir is an existing scratch directory with a short path, for the session alone.
	Dir string

	target      *targetProcess
	description adapter.Description
	shared      map[string]*sharedValue
}

// Describe starts the adapter if it does not run, and returns its description.
func (s *Session) Describe(ctx context.Context) (adapter.Description, error) {
	if s.target != nil {
		return s.description, nil
	}
	started := time.Now()
	target, err := startTarget(ctx, s.Adapter, s.Dir)
	if err != nil {
		return adapter.Description{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience(hostinfo.Read().Environment, 15*time.Second))
	defer cancel()
	if s.description, err = target.client.Describe(ctx); err != nil {
		target.stop()
		return adapter.Description{}, fmt.Errorf("%w%s", err, target.lastWords())
	}
	s.target, target.startup = target, time.Since(started)
	return s.description, nil
}

// Host describes the machine on which the target's guests run.
func (s *Session) Host() reports.Host {
	host := hostinfo.Read().Host
	if s.description.Backend == "tcg" {
		host.Environment = reports.Emulated
	}
	return host
}

// StopTarget ends the adapter. The next case starts it again, and finds the shared values still there.
func (s *Session) StopTarget() {
	if s.target != nil {
		s.target.stop()
		s.target = nil
	}
}

// ForgetShared drops the shared values, so that cases build them afresh.
func (s *Session) ForgetShared() error {
	s.shared = nil
	return os.RemoveAll(s.sharedDir())
}

func (s *Session) sharedDir() string { return filepath.Join(s.Dir, "shared") }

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

func ruledOut(c Case, description adapter.Description) (reports.Outcome, string) {
	if description.Unavailable != "" {
		return reports.Unavailable, clip(description.Unavailable)
	}
	for _, need := range c.Needs {
		if !description.Has(need) {
			return reports.Unsupported, fmt.Sprintf("the target does not claim %q", need)
		}
	}
	if c.HostFlag != "" && !slices.Contains(hostinfo.Read().Flags, c.HostFlag) {
		return reports.Unavailable, fmt.Sprintf("this host's CPU has no %s", c.HostFlag)
	}
	return "", ""
}

// breakage says what, other than the target's conformance, explains a case's outcome. That includes a
// pass: a VMM that has died is silent and leaks nothing.
func (s *Session) breakage(t *T, outcome reports.Outcome) string {
	const scarce = 4 << 20
	var disk unix.Statfs_t
	if outcome != reports.Pass && unix.Statfs(s.Dir, &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < scarce {
		return fmt.Sprintf("the disk that holds %s is full: free some space, or point TMPDIR elsewhere", s.Dir)
	}
	if err := t.target.client.Err(); err != nil && firstMiss(t.result.Evidence.Checks) == nil {
		t.target.stop()
		return fmt.Sprintf("the adapter broke: %v%s", err, t.target.lastWords())
	}
	return ""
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

// firstMiss returns the failure of the first check that did not hold, or nil.
func firstMiss(checks []reports.Check) *ending {
	for _, check := range checks {
		if !check.Held {
			return &ending{reports.Fail, clip(fmt.Sprintf("%s: expected %s, observed %s", check.What, check.Expected, check.Observed))}
		}
	}
	return nil
}

func (t *T) verdict() (reports.Outcome, string) {
	if missed := firstMiss(t.result.Evidence.Checks); missed != nil {
		return missed.outcome, missed.reason
	}
	switch {
	case t.ended != nil:
		return t.ended.outcome, t.ended.reason
	case !t.returned:
		return reports.Error, "the case did not reach its end"
	case len(t.result.Evidence.Checks) == 0:
		return reports.Error, "the case checked nothing"
	}
	return reports.Pass, ""
}
