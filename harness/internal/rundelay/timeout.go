// Package rundelay measures run-queue delay, the time for which a runnable thread waits for a CPU, and offers
// timeouts that exclude it. They are for ending a hang: the bounds of the contract count real time.
//
// See https://docs.kernel.org/scheduler/sched-stats.html and https://docs.kernel.org/accounting/psi.html.
package rundelay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// MaxStretch is how many times its length a time-out lasts at most, so that a hang ends on any host.
const MaxStretch = 10

// A Meter returns the run-queue delay so far. Only the difference of two readings has a meaning.
type Meter func() time.Duration

// TimeoutError is context.DeadlineExceeded in a reader's words, for a wait of that length.
type TimeoutError time.Duration

func (e TimeoutError) Error() string {
	return fmt.Sprint("the wait of ", time.Duration(e).Round(time.Millisecond), " ran out")
}

func (TimeoutError) Unwrap() error { return context.DeadlineExceeded }

// Stopwatch returns a function that tells the time since this call, less the delay.
func (m Meter) Stopwatch() func() time.Duration {
	start, before := time.Now(), m()
	return func() time.Duration {
		passed := time.Since(start)
		return max(passed-max(m()-before, 0), passed/MaxStretch)
	}
}

// Sleep waits for first, and then until a Stopwatch has reached due. It returns early if ctx ends.
func Sleep(ctx context.Context, first, due time.Duration, elapsed func() time.Duration) {
	for left := first; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(left):
		}
		// A remainder below one percent is not worth another reading.
		if left = due - elapsed(); left <= due/100 {
			return
		}
	}
}

// WithTimeout is context.WithTimeoutCause for a duration that excludes run-queue delay. The
// cause is TimeoutError if nil. The context's Deadline is the latest time at which it can end.
func (m Meter) WithTimeout(parent context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	elapsed := m.Stopwatch()
	const longest = 100 * 365 * 24 * time.Hour
	if cause == nil {
		cause = TimeoutError(d)
	}
	latest, release := context.WithTimeoutCause(parent, min(d, longest/MaxStretch)*MaxStretch, cause)
	inner, cancel := context.WithCancelCause(latest)
	ctx := &timeout{Context: inner, done: make(chan struct{})}
	go func() {
		Sleep(inner, d, d, elapsed)
		ctx.end(func() error {
			if cancel(cause); errors.Is(context.Cause(inner), cause) {
				return context.DeadlineExceeded
			}
			return inner.Err()
		})
	}()
	return ctx, func() {
		release()
		ctx.end(inner.Err)
	}
}

// timeout has a channel of its own. With the embedded context's, derived contexts would copy that one's
// error, which is context.Canceled after a time-out too.
type timeout struct {
	context.Context
	done chan struct{}
	once sync.Once
	err  error // set before done is closed
}

func (t *timeout) end(reason func() error) {
	t.once.Do(func() {
		t.err = reason()
		close(t.done)
	})
}

func (t *timeout) Done() <-chan struct{} { return t.done }

func (t *timeout) Err() error {
	if t.Context.Err() == nil {
		return nil
	}
	t.end(t.Context.Err)
	return t.err
}
