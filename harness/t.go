package harness

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
)

// T is one run of a case. Its methods are for the case's own goroutine.
type T struct {
	Target      adapter.Target
	Description adapter.Description
	Guest       Guest
	Environment reports.Environment
	// TargetPID is the adapter's process, and TargetTempDir its TMPDIR, which is empty for an adapter that
	// the harness did not start.
	TargetPID     int
	TargetTempDir string
	// TargetStartup is the time from the start of that process to its description.
	TargetStartup time.Duration

	ctx      context.Context
	session  *Session
	target   *targetProcess
	dir      string
	dirs     map[string]int
	cleanups []func()
	stalls   *stallWatch
	result   reports.Case
	// ended is set by whatever cut the case short.
	ended *ending
	// returned says that the case ran to its end.
	returned bool
}

type ending struct {
	outcome reports.Outcome
	reason  string
}

// Context ends when the case's time is up.
func (t *T) Context() context.Context { return t.ctx }

// Patience scales a time-out that only guards against a hang to the speed of the host.
func (t *T) Patience(onHardware time.Duration) time.Duration {
	return patience(t.Environment, onHardware)
}

func patience(environment reports.Environment, onHardware time.Duration) time.Duration {
	if environment == reports.Emulated {
		return 4 * onHardware
	}
	return onHardware
}

// Check records an assertion, and returns whether it held. The case goes on either way.
func (t *T) Check(what string, held bool, expected, observed any) bool {
	t.result.Evidence.Checks = append(t.result.Evidence.Checks, reports.Check{
		What: what, Expected: clip(fmt.Sprint(expected)), Observed: clip(fmt.Sprint(observed)), Held: held,
	})
	return held
}

// Equal checks that two values are the same.
func Equal[V comparable](t *T, what string, expected, observed V) bool {
	return t.Check(what, expected == observed, expected, observed)
}

// Must ends the case if the assertion that it is given did not hold.
func (t *T) Must(held bool) {
	if !held {
		t.Failf("a check failed")
	}
}

// Within checks a measurement that began at since against a bound. A miss that a stall of the host
// explains says nothing of the target, so that ends the case as an error.
func (t *T) Within(what string, bound Bound, observed time.Duration, since time.Time) bool {
	limit := bound.In(t.Environment)
	if observed > limit {
		if stall := t.stalls.longestSince(since); stall >= max(observed-limit, limit/2) {
			t.Brokenf("%s was %v, over the bound of %v, but the host itself stalled for %v meanwhile", what, observed, limit, stall)
		}
	}
	return t.Check(what, observed <= limit, fmt.Sprintf("at most %v (%s)", limit, bound.Name), observed.Round(time.Microsecond))
}

// Notef records a measurement or a caveat.
func (t *T) Notef(format string, args ...any) {
	t.result.Evidence.Notes = append(t.result.Evidence.Notes, clip(fmt.Sprintf(format, args...)))
}

// Evidence is for adding a timeline or clock readings.
func (t *T) Evidence() *reports.Evidence { return &t.result.Evidence }

// Failf ends the case because the target did not do something that it claims and the case relies on.
func (t *T) Failf(format string, args ...any) { t.end(reports.Fail, format, args...) }

// Brokenf ends the case because the harness, the adapter or the host is at fault.
func (t *T) Brokenf(format string, args ...any) { t.end(reports.Error, format, args...) }

// Unsupportedf ends the case because the target's description rules it out.
func (t *T) Unsupportedf(format string, args ...any) { t.end(reports.Unsupported, format, args...) }

// Unavailablef ends the case because this host cannot run it. It is never for a failure.
func (t *T) Unavailablef(format string, args ...any) { t.end(reports.Unavailable, format, args...) }

func (t *T) end(outcome reports.Outcome, format string, args ...any) {
	if t.ended == nil {
		t.ended = &ending{outcome, clip(fmt.Sprintf(format, args...))}
	}
	runtime.Goexit()
}

// Try ends the case as broken if the harness's own work failed.
func (t *T) Try(err error) {
	if err != nil {
		t.Brokenf("%v", err)
	}
}

// RestartTarget replaces the adapter by a new process. The case must have destroyed its VMs.
func (t *T) RestartTarget() {
	t.session.StopTarget()
	_, err := t.session.Describe(t.ctx)
	t.Try(err)
	t.useTarget()
}

func (t *T) useTarget() {
	t.target = t.session.target
	t.Target, t.TargetPID, t.TargetTempDir = t.target.client, t.target.pid, t.target.tempDir
	t.TargetStartup = t.target.startup
}

// TargetLog returns what the adapter has written to its standard error.
func (t *T) TargetLog() []byte { return t.target.stderr.Bytes() }

// Cleanup runs at the end of the case, the last one first.
func (t *T) Cleanup(cleanup func()) { t.cleanups = append(t.cleanups, cleanup) }

// NewPath returns an unused path, "KIND-N", that is removed after the case. If it becomes a VM's directory,
// its logs are kept as evidence.
func (t *T) NewPath(kind string) string {
	t.dirs[kind]++
	return filepath.Join(t.dir, fmt.Sprintf("%s-%d", kind, t.dirs[kind]))
}

// Shared returns what build made for the first case that asked for key, such as a template's snapshot in
// dir. If that failed or ended its case, it ends each later one in the same way, so that no outcome depends
// on which case came first.
func Shared[V any](t *T, key string, build func(dir string) V) V {
	entry := t.session.shared[key]
	if entry == nil {
		dir, err := os.MkdirTemp(t.session.sharedDir(), "")
		t.Try(err)
		entry = &sharedValue{}
		earlier := len(t.result.Evidence.Checks)
		defer func() {
			entry.ended = cmp.Or(firstMiss(t.result.Evidence.Checks[earlier:]), t.ended)
			// A failure that came with a crash of the target costs this case alone.
			if entry.value != nil || entry.ended != nil && t.target.client.Err() == nil {
				t.session.shared[key] = entry
			}
		}()
		entry.value = build(dir)
	}
	if entry.ended != nil {
		t.end(entry.ended.outcome, "%s (in an earlier case's set-up)", entry.ended.reason)
	}
	return entry.value.(V)
}

type sharedValue struct {
	value any
	ended *ending
}

func clip(text string) string {
	const limit = 3000
	if len(text) > limit {
		return text[:limit] + "…"
	}
	return text
}
