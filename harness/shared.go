package harness

import (
	"fmt"
	"os"
	"slices"

	"github.com/clonecheck/clonecheck/reports"
)

// Shared returns what build made for an earlier case that asked for key, such as a template's snapshot in
// dir. A build that fails is tried again by the next case. Only when two in a row have failed in the same way
// do later cases inherit the failure, which spares each of them the wait for it.
func Shared[V any](t *T, key string, build func(dir string) V) V {
	s := t.session
	if value, ok := s.shared[key]; ok {
		return value.(V)
	}
	// Adapters may share values, but one adapter's failure says nothing of another.
	failureKey := fmt.Sprintf("%q %s", s.Adapter, key)
	previous := s.failures[failureKey]
	if previous != nil && previous.repeated {
		previous.replay(t)
	}
	dir, err := os.MkdirTemp(s.sharedDir(), "")
	t.Try(err)
	earlier, built := len(t.result.Evidence.Checks), false
	defer func() {
		delete(s.failures, failureKey)
		if built {
			return
		}
		_ = os.RemoveAll(dir) // The session's directory is removed in the end anyway.
		// A panic, a crash of the adapter and the end of the case's time cost this case alone.
		if t.ended == nil || t.ctx.Err() != nil || t.target.client.Err() != nil {
			return
		}
		failure := &setUpFailure{ending: *t.ended, failed: failedChecks(t.result.Evidence.Checks[earlier:])}
		failure.repeated = previous != nil && previous.isLike(failure)
		s.failures[failureKey] = failure
	}()
	value := build(dir)
	t.Must(len(failedChecks(t.result.Evidence.Checks[earlier:])) == 0)
	s.shared[key], built = value, true
	return value
}

// PerAdapter returns a value that lasts from case to case. Unlike those of Shared, no other adapter sees it.
func PerAdapter[V any](t *T) *V {
	key := fmt.Sprintf("%T of %q", (*V)(nil), t.session.Adapter)
	if t.session.shared[key] == nil {
		t.session.shared[key] = new(V)
	}
	return t.session.shared[key].(*V)
}

// setUpFailure is how the latest build of a shared value ended.
type setUpFailure struct {
	ending ending
	failed []reports.Check
	// repeated says that the build before it ended in the same way.
	repeated bool
}

func (f *setUpFailure) isLike(other *setUpFailure) bool {
	return f.ending.outcome == other.ending.outcome &&
		slices.EqualFunc(f.failed, other.failed, func(a, b reports.Check) bool { return a.Requirement == b.Requirement })
}

// replay ends the case as the build ended.
func (f *setUpFailure) replay(t *T) {
	const origin = " (in the set-up of two earlier cases)"
	for _, check := range f.failed {
		check.Observed += origin
		t.result.Evidence.Checks = append(t.result.Evidence.Checks, check)
	}
	t.end(f.ending.outcome, f.ending.lacks, "%s%s", f.ending.reason, origin)
}
