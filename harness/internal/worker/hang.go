package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
)

// answerTimeout is past every time-out of the worker's own, so it only ends one that is itself stuck.
const answerTimeout = 4*harness.CaseTimeout + 3*time.Minute

// watchForHang returns a context that ends answerTimeout after the latest call of alive, excluding run-queue
// delay. Calls of alive must not overlap.
func (c *Client) watchForHang(parent context.Context) (_ context.Context, alive, cancel func()) {
	meter := rundelay.Host
	if c.lab != nil {
		meter = c.lab.RunDelay
	}
	ctx, end := context.WithCancelCause(parent)
	disarm := func() {}
	alive = func() {
		disarm()
		timer, stopTimer := meter.WithTimeout(ctx, answerTimeout, nil)
		unhook := context.AfterFunc(timer, func() { end(fmt.Errorf("the worker gave no answer in %v", answerTimeout)) })
		disarm = func() {
			unhook()
			stopTimer()
		}
	}
	alive()
	return ctx, alive, func() { end(nil) }
}
