package backendtest

import (
	"context"
	"runtime"
	"time"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

// access is one read or write of a device.
type access struct {
	Memory, Write bool
	Address       uint64
	Size          int
	Value         uint64
}

// device answers an access. The result is the value of a read.
type device func(access) (uint64, error)

// running is one call of VP.Run, and the bus that it uses.
type running struct {
	machine *machine
	device  device
	cancel  context.CancelFunc
	done    chan struct{}

	// These may be read once done is closed.
	err      error
	yielded  bool
	accesses []access
}

// start runs a VP in the background. A nil device reads as zero.
func (m *machine) start(ctx context.Context, vp int, d device) *running {
	ctx, cancel := context.WithCancel(ctx)
	r := &running{machine: m, device: d, cancel: cancel, done: make(chan struct{})}
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(r.done)
		r.err = m.vps[vp].Run(ctx, r)
	}()
	m.t.Cleanup(func() { r.halt() })
	return r
}

func (r *running) endsWithin(d time.Duration) bool {
	select {
	case <-r.done:
		return true
	case <-time.After(d):
		return false
	}
}

// halt cancels Run, and says whether it returned.
func (r *running) halt() bool {
	r.cancel()
	if !r.machine.stuck && !r.endsWithin(r.machine.patience) {
		r.machine.stuck = true
	}
	return !r.machine.stuck
}

// stop requires that Run ends cleanly when it is cancelled.
func (r *running) stop() {
	r.machine.t.Helper()
	r.machine.True(r.halt(), "Run did not return after its context was cancelled")
	r.machine.NoError(r.err)
}

// wait returns the result of a Run that must end by itself.
func (r *running) wait() error {
	r.machine.t.Helper()
	r.machine.True(r.endsWithin(r.machine.patience), "the VP never got to the end of its payload")
	return r.err
}

// awaitYield requires that the payload ends the Run.
func (r *running) awaitYield() {
	r.machine.t.Helper()
	r.machine.NoError(r.wait())
	r.machine.True(r.yielded, "Run returned although its context was not done")
}

// requireIdle requires that the VP stays inside Run for a while, without yielding.
func (r *running) requireIdle(why string) {
	r.machine.t.Helper()
	if r.endsWithin(quiet) {
		r.machine.NoError(r.err)
		r.machine.FailNow("the VP ran", why)
	}
}

// run runs a VP until its payload yields, and returns what it did to devices.
func (m *machine) run(vp int, d device) []access {
	m.t.Helper()
	r := m.start(context.Background(), vp, d)
	r.awaitYield()
	return r.accesses
}

func (r *running) serve(a access, data []byte) error {
	if !a.Memory && a.Address == yieldPort {
		r.yielded = true
		r.cancel()
		return nil
	}
	var word [8]byte
	if a.Size = len(data); a.Write {
		copy(word[:], data)
		a.Value = le.Uint64(word[:])
	}
	r.accesses = append(r.accesses, a)
	var value uint64
	var err error
	if r.device != nil {
		value, err = r.device(a)
	}
	if !a.Write {
		le.PutUint64(word[:], value)
		copy(data, word[:])
	}
	return err
}

var _ backend.Bus = (*running)(nil)

func (r *running) ReadPort(port uint16, data []byte) error {
	return r.serve(access{Address: uint64(port)}, data)
}

func (r *running) WritePort(port uint16, data []byte) error {
	return r.serve(access{Address: uint64(port), Write: true}, data)
}

func (r *running) ReadMemory(address uint64, data []byte) error {
	return r.serve(access{Memory: true, Address: address}, data)
}

func (r *running) WriteMemory(address uint64, data []byte) error {
	return r.serve(access{Memory: true, Address: address, Write: true}, data)
}
