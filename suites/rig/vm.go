package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// The requirements that the rig's own checks name.
const (
	// Liveness is broken by a pause, a snapshot or a restore that fails or leaves the guest silent.
	Liveness = "LIFE-5"
	// NothingLeft is broken by whatever remains of a clone that has ended.
	NothingLeft = "REP-6"

	handshakeOrder = "REP-1"
	cancellation   = "REP-4"
)

// VM is a source or a clone. It is destroyed at the end of its case.
type VM struct {
	T     *harness.T
	Name  string
	Dir   string
	Guest Guest
	// Result is the target's account of a clone that was restored.
	Result adapter.RestoreResult

	probe *probe.Client
	// restore is nil for a VM that was booted.
	restore *Operation
	// lost says that the restore has failed.
	lost      context.Context
	destroyed bool
	// undelivered is how the latest Deliver failed, if it did.
	undelivered error
	// crossed says that the guest has met a pause, a snapshot or a restore, so that LIFE-5 applies to it.
	crossed bool
	// from is a clone's snapshot, and deadline the one that its restore was sent, if any.
	from     *Snapshot
	deadline time.Duration
}

func newVM(t *harness.T, kind string, g Guest) *VM {
	vm := &VM{T: t, Dir: t.NewPath(kind), Guest: g, lost: context.Background()}
	vm.Name = filepath.Base(vm.Dir)
	t.Try(os.Mkdir(vm.Dir, 0o700))
	t.Cleanup(vm.Destroy)
	return vm
}

// Failure returns the VMM's own failure, or nil for success. A broken adapter or a full disk ends the case.
func Failure(t *harness.T, err error) *adapter.Error {
	failure, ok := errors.AsType[*adapter.Error](err)
	if !ok {
		t.Try(err)
	} else if strings.Contains(strings.ToLower(failure.Message), "no space left on device") {
		t.Brokenf("the disk is full: free some space, or point TMPDIR elsewhere (%v)", err)
	}
	return failure
}

// must ends the case, with a missed check of the requirement, if an operation failed.
func (vm *VM) must(requirement, doing string, err error) {
	if failure := Failure(vm.T, err); failure != nil {
		vm.T.For(requirement).FromAdapter().Failf("%s %s failed: %v", doing, vm.Name, failure)
	}
}

// Silentf ends the case because the guest does not answer or run. After a boundary that is a missed check of
// LIFE-5. Before any, it is an error: the contract says nothing of a guest that was only booted.
func (vm *VM) Silentf(format string, args ...any) {
	reason := fmt.Sprintf(format, args...)
	// This call also ends the case if the adapter has died.
	if status := vm.Status(); status.Error != nil {
		reason += fmt.Sprintf("; the VM has stopped: %v", status.Error)
	}
	reason += "; " + vm.describeConsole()
	if !vm.crossed {
		vm.T.Brokenf("before any pause or snapshot, %s", reason)
	}
	// Which question goes unanswered first varies from run to run.
	vm.T.For(Liveness).Concerning("the guest goes silent").Failf("%s", reason)
}

// Request returns the request of an operation on the VM. With a timeout of zero, only a hang ends it.
func (vm *VM) Request(timeout time.Duration) adapter.Request {
	vm.crossed = true
	return adapter.Request{VM: vm.Name, TimeoutMS: timeout.Milliseconds()}
}

// With is Request with controls.
func (vm *VM) With(controls adapter.Controls) adapter.Request {
	request := vm.Request(0)
	request.Controls = controls
	return request
}

// Pause pauses the VM.
func (vm *VM) Pause() { vm.must(Liveness, "pausing", vm.T.Target.Pause(vm.T.Context(), vm.Request(0))) }

// Resume resumes the VM.
func (vm *VM) Resume() {
	vm.must(Liveness, "resuming", vm.T.Target.Resume(vm.T.Context(), vm.Request(0)))
}

// Prepare holds the workload, where the target has a handshake.
func (vm *VM) Prepare() {
	if vm.T.Description.Has(adapter.Repair) {
		vm.must(Liveness, "preparing", vm.T.Target.Prepare(vm.T.Context(), vm.Request(0)))
	}
}

// Cancel cancels the VM's operation, and returns the time just before.
func (vm *VM) Cancel() time.Time {
	sent := time.Now()
	vm.must(cancellation, "cancelling", vm.T.Target.Cancel(vm.T.Context(), vm.Request(0)))
	return sent
}

// Status asks the target about the VM.
func (vm *VM) Status() adapter.Status {
	status, err := vm.T.Target.Status(vm.T.Context(), adapter.Request{VM: vm.Name})
	vm.T.Try(err)
	return status
}

// Destroy ends the VM. It may be repeated.
func (vm *VM) Destroy() {
	if !vm.destroyed {
		vm.destroyed = true
		vm.Disconnect()
		vm.recordSuspect()
		vm.must(NothingLeft, "destroying", vm.T.Target.Destroy(vm.T.Context(), vm.Request(0)))
	}
}
