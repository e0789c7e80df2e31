package interrupt

import (
	"context"
	"io"
	"time"
)

// Writer returns a writer that gives up on a write that is still blocked shortly after ctx has ended.
func Writer(ctx context.Context, to io.Writer) io.Writer {
	return &writer{ctx: ctx, to: to, closed: func() {}}
}

// Call runs work that may not heed ctx, such as the read of a pipe. Once ctx has ended, work gets grace in which to
// clean up, and is then left behind: the caller must be about to exit.
func Call[T any](ctx context.Context, grace time.Duration, work func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := work()
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
	}
	select {
	case o := <-done:
		return o.value, o.err
	case <-time.After(grace):
		var none T
		return none, context.Cause(ctx)
	}
}
