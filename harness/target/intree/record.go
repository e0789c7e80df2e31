package intree

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/vmm"
)

var errInjected = errors.New("injected failure")

// record applies the controls of a VM's latest operation, and keeps what happened in it.
type record struct {
	mu       sync.Mutex
	controls adapter.Controls
	started  time.Time
	seen     adapter.Status
	// runs counts the calls to run a VP that have arrived, of the vps that each start makes.
	runs, vps int
}

func (r *record) begin(controls adapter.Controls) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.controls, r.started, r.seen = controls, time.Now(), adapter.Status{}
}

// end stops the counting and failing of calls. The VPs of a running machine were only released, so it first
// lets their calls arrive: they belong to this operation.
func (r *record) end(running bool) {
	for deadline := time.Now().Add(time.Second); running && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		r.mu.Lock()
		running = r.runs < r.vps
		r.mu.Unlock()
		if !running {
			break
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.controls, r.started = adapter.Controls{}, time.Time{}
}

func (r *record) status() adapter.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := r.seen
	status.Phases = slices.Clone(status.Phases)
	return status
}

func (r *record) current() adapter.Controls {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.controls
}

func (r *record) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// count numbers a backend call, and returns the error that it is to fail with.
func (r *record) count(call adapter.Call) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started.IsZero() {
		return nil
	}
	r.seen.Calls++
	if r.seen.Calls == r.controls.FailCall {
		r.seen.FailedCall = &call
		return errInjected
	}
	if r.seen.FailedCall != nil && r.controls.KeepFailing {
		return errInjected
	}
	return nil
}

func (r *record) aroundPhase(ctx context.Context, phase vmm.Phase, run func() error) error {
	if r.current().HoldAt == string(phase) {
		// Only once: the undo may pass through the same phase.
		r.update(func() { r.seen.Holding, r.controls.HoldAt = true, "" })
		<-ctx.Done()
	}
	began := time.Now()
	err := run()
	r.update(func() {
		r.seen.Phases = append(r.seen.Phases, adapter.Phase{
			Name: string(phase), StartUS: began.Sub(r.started).Microseconds(), DurationUS: time.Since(began).Microseconds(),
		})
	})
	return err
}
