package inject

import (
	"time"

	"github.com/clonecheck/clonecheck/harness"
)

// The requirements of the cases that make a call fail.
const (
	BackendFailures = "LIFE-1"
	CaptureUndone   = "LIFE-2"
)

const (
	// mostSwept is the most calls of one operation that are failed in turn. Of more, a sample is.
	mostSwept = 48
	// mostHangs ends a sweep that would otherwise spend the case's time on timeouts.
	mostHangs = 3
	// hangTimeout is how long a guest has to answer after a failed call, on idle hardware.
	hangTimeout = 6 * time.Second
)

// Sweep runs an operation once to find its calls, and then fails them in turn. A call may not come again, since the
// number of interrupts varies from run to run.
func Sweep(t *harness.T, attempt func(Fault) Trial) {
	control := attempt(Fault{call: countCalls{}})
	calls, hits, hangs := control.calls(), 0, 0
	for i, call := range calls {
		began := time.Now()
		trial := attempt(Fault{call: call})
		if !trial.Hit {
			continue
		}
		hits++
		if trial.mishandled && time.Since(began) > t.Patience(hangTimeout) {
			hangs++
		}
		if hangs == mostHangs && i < len(calls)-1 {
			t.Unprovenf("that the calls after %s are handled: the VMM has hung for %d already", trial.Call, hangs)
			break
		}
	}
	control.checkSweep(hits)
}
