package harness

import (
	"context"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
)

// Patience scales a duration on idle hardware to real time on this host: by the platform's slowdown, and by the
// host's recent load. It is the only way for a case to scale a timeout, a deadline or a sleep, and is never for a
// bound of the contract. Two calls may differ, so keep a result that must be used twice.
func (t *T) Patience(onHardware time.Duration) time.Duration {
	return time.Duration(float64(t.Platform.Scale(onHardware)) * t.load.slowdown()).Round(time.Millisecond)
}

// Timeout returns how long to wait for something that must happen within the bound: its value at the host's load.
func (b Bound) Timeout(t *T) time.Duration {
	return t.Patience(b.In(t.Platform) / t.Platform.Scale(1))
}

// WithTimeout is context.WithTimeout on the case's context. It does not scale d, but extends it if the host's load
// rises during the wait, until the guest has had the CPU time that d would have given it.
func (t *T) WithTimeout(d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(t.ctx)
	elapsed, due := t.load.meter.Stopwatch(), time.Duration(float64(d)/t.load.slowdown())
	go func() {
		rundelay.Sleep(ctx, d, due, elapsed)
		cancel(rundelay.TimeoutError(d))
	}()
	return ctx, func() { cancel(nil) }
}
