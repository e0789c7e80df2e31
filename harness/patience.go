package harness

import (
	"context"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/given"
	"github.com/clonecheck/clonecheck/reports"
)

// Patience scales a time to the speed of the host: to emulation, and to the share of a core that the guest has
// had of late. It is for time-outs, deadlines and sleeps that must leave the guest enough time, and never for a
// bound of the contract. Two calls may differ, so keep a result that must be used twice.
func (t *T) Patience(onHardware time.Duration) time.Duration {
	return t.UnderLoad(patience(t.Environment, onHardware))
}

// UnderLoad returns how long it takes, at the host's present load, until the guest has been given d.
func (t *T) UnderLoad(d time.Duration) time.Duration {
	return time.Duration(float64(d) * t.load.slowdown()).Round(time.Millisecond)
}

func patience(environment reports.Environment, onHardware time.Duration) time.Duration {
	if environment == reports.Emulated {
		return 4 * onHardware
	}
	return onHardware
}

// WithTimeout returns a context for a wait whose length came from Patience. It lasts that long, and longer if
// the host gets busier meanwhile. It ends with the case at the latest.
func (t *T) WithTimeout(d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(t.ctx)
	elapsed, due := t.load.meter.Stopwatch(), time.Duration(float64(d)/t.load.slowdown())
	go func() {
		for left := d; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(left):
			}
			if left = due - elapsed(); left <= due/100 {
				cancel(given.TimeoutError(d))
				return
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
