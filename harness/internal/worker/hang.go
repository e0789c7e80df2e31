package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
)

// watchForHang returns a context that ends when alive has not been called for longer than any timeout of the worker's
// own, so it ends only a worker that is itself stuck. Calls of alive must not overlap.
func (c *Client) watchForHang(parent context.Context) (_ context.Context, alive, cancel func()) {
	answerTimeout := max(c.platform.Scale(harness.CaseTimeout), 12*time.Minute) + 3*time.Minute
	withTimeout := rundelay.Host.WithTimeout
	if c.lab != nil {
		withTimeout = c.lab.WithTimeout
	}
	ctx, end := context.WithCancelCause(parent)
	disarm := func() {}
	alive = func() {
		disarm()
		timer, stopTimer := withTimeout(ctx, answerTimeout, nil)
		unhook := context.AfterFunc(timer, func() { end(fmt.Errorf("the worker gave no answer in %v", answerTimeout)) })
		disarm = func() {
			unhook()
			stopTimer()
		}
	}
	alive()
	return ctx, alive, func() { end(nil) }
}
