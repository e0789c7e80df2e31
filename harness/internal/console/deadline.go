package console

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
)

// Deadline is a command's --timeout. It runs while the command waits for work, and not while the user keeps VMs running.
type Deadline struct {
	timer *time.Timer

	mu sync.Mutex
	// due is when the deadline passes, and zero during a pause. left is the time that remained at that pause.
	due  time.Time
	left time.Duration
	// awaited is what the command is doing, and passed the error once it has taken too long.
	awaited string
	passed  error
}

// NewDeadline starts the clock, and returns a context that ends with it.
func NewDeadline(ctx context.Context, timeout time.Duration, awaited string) (context.Context, *Deadline) {
	ctx, cancel := context.WithCancelCause(ctx)
	d := &Deadline{due: time.Now().Add(timeout), awaited: awaited}
	d.timer = time.AfterFunc(timeout, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if !d.due.IsZero() {
			d.passed = exit.Failed.Wrap(fmt.Errorf("--timeout %v passed while %s", timeout, d.awaited))
			cancel(d.passed)
		}
	})
	return ctx, d
}

// Await names what the command now does, such as "starting the lab", and ends a pause.
func (d *Deadline) Await(awaited string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.awaited = awaited; d.due.IsZero() {
		d.due = time.Now().Add(d.left)
		d.timer.Reset(d.left)
	}
}

// Pause stops the clock until the next Await.
func (d *Deadline) Pause() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.due.IsZero() {
		d.due, d.left = time.Time{}, time.Until(d.due)
		d.timer.Stop()
	}
}

// share is the time to give the worker for what is awaited. It ends a little early, because the worker's own
// error says more than this one.
func (d *Deadline) share() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	left := time.Until(d.due)
	return left - min(left/10, time.Second)
}

func (d *Deadline) hasPassed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.passed != nil
}

// Blame returns the deadline's error in place of one that its passing caused.
func (d *Deadline) Blame(err error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil && d.passed != nil {
		return d.passed
	}
	return err
}
