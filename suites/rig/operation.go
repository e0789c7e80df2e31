package rig

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// Operation is a call to the target that runs while the case goes on.
type Operation struct {
	Started time.Time
	// Ended and Took are set once the call has returned.
	Ended time.Time
	Took  time.Duration

	t    *harness.T
	done chan struct{}
	err  error
}

// Go starts call on a goroutine of its own. The call must not use t.
func Go(t *harness.T, call func(context.Context) error) *Operation {
	op := &Operation{Started: time.Now(), t: t, done: make(chan struct{})}
	ctx := t.Context()
	go func() {
		defer close(op.done)
		op.err = call(ctx)
		op.Ended = time.Now()
		op.Took = op.Ended.Sub(op.Started)
	}()
	return op
}

// EndsWithin waits for at most the timeout, and says whether the operation has ended.
func (op *Operation) EndsWithin(timeout time.Duration) bool {
	select {
	case <-op.done:
	case <-time.After(timeout):
	}
	select {
	case <-op.done:
		return true
	default:
		return false
	}
}

// Wait returns the operation's failure, or nil.
func (op *Operation) Wait() *adapter.Error {
	<-op.done
	return Failure(op.t, op.err)
}

// CheckEnds checks that the operation ends within a bound of from, and ends the case if it does not.
func (op *Operation) CheckEnds(what string, bound harness.Bound, from time.Time) {
	// An operation that has been given twice the bound has missed it, however busy the host is.
	ended := op.EndsWithin(time.Until(from.Add(2 * bound.Timeout(op.t))))
	took := time.Since(from)
	if ended {
		took = op.Ended.Sub(from)
	}
	op.t.Must(op.t.FromHost().Within(what, bound, took, from))
}

// Failure returns the VMM's own failure, or nil for success. A broken adapter or a full disk ends the case.
// ENOSPC is known by its text, since adapters pass a VMM's errors on as text, and no adapter.Cause means a full disk.
func Failure(t *harness.T, err error) *adapter.Error {
	failure, ok := errors.AsType[*adapter.Error](err)
	if !ok {
		t.Try(err)
	} else if strings.Contains(strings.ToLower(failure.Message), "no space left on device") {
		t.Brokenf("the disk is full: free some space, or point TMPDIR elsewhere (%v)", err)
	}
	return failure
}

// Describe returns the text of a failure, or "success" for nil.
func Describe(failure *adapter.Error) string {
	if failure == nil {
		return "success"
	}
	return failure.Error()
}
