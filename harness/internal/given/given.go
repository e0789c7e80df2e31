// Package given measures the time that a guest was given: the time that passed, less the time for which
// a busy host kept it waiting for a core. It is for time-outs that only end a hang. The bounds of the
// contract count real time.
package given

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// MaxStretch is how many times its length a time-out lasts at most, so that a hang ends on any host.
const MaxStretch = 10

// A Meter returns the time that has been withheld so far. Only the difference of two readings has a meaning.
type Meter func() time.Duration

// TimeoutError is context.DeadlineExceeded in a reader's words, for a wait of that length.
type TimeoutError time.Duration

func (e TimeoutError) Error() string {
	return fmt.Sprint("the wait of ", time.Duration(e).Round(time.Millisecond), " ran out")
}

func (TimeoutError) Unwrap() error { return context.DeadlineExceeded }

// WithTimeout is context.WithTimeout in given time, as Withheld measures it.
func WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return Meter(Withheld).WithTimeoutCause(parent, d, nil)
}

// WithTimeoutCause is context.WithTimeoutCause in given time, as Withheld measures it.
func WithTimeoutCause(parent context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	return Meter(Withheld).WithTimeoutCause(parent, d, cause)
}

// Stopwatch returns a function that tells the time given since this call, as Withheld measures it.
func Stopwatch() func() time.Duration { return Meter(Withheld).Stopwatch() }

// Stopwatch returns a function that tells the time given since this call.
func (m Meter) Stopwatch() func() time.Duration {
	start, before := time.Now(), m()
	return func() time.Duration {
		passed := time.Since(start)
		return max(passed-max(m()-before, 0), passed/MaxStretch)
	}
}

// WithTimeoutCause returns a context that ends with context.DeadlineExceeded once d has been given. The
// cause is TimeoutError if nil. The context's Deadline is the latest time at which it can end.
func (m Meter) WithTimeoutCause(parent context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	elapsed := m.Stopwatch()
	const longest = 100 * 365 * 24 * time.Hour
	if cause == nil {
		cause = TimeoutError(d)
	}
	latest, release := context.WithTimeoutCause(parent, min(d, longest/MaxStretch)*MaxStretch, cause)
	inner, cancel := context.WithCancelCause(latest)
	ctx := &timeout{Context: inner, done: make(chan struct{})}
	go func() {
		// A remainder below one percent is not worth another reading.
		for left := d; left > d/100 && inner.Err() == nil; left = d - elapsed() {
			select {
			case <-time.After(left):
			case <-inner.Done():
			}
		}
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
