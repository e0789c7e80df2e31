package rig

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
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

func (vm *VM) must(doing string, err error) {
	if failure := Failure(vm.T, err); failure != nil {
		vm.T.Failf("%s %s failed: %v", doing, vm.Name, failure)
	}
}

// Request names the VM. A timeout of zero is one that only a hang reaches.
func (vm *VM) Request(timeout time.Duration) adapter.Request {
	if timeout == 0 {
		timeout = vm.T.Patience(15 * time.Second)
	}
	return adapter.Request{VM: vm.Name, TimeoutMS: timeout.Milliseconds()}
}

// With is Request with controls.
func (vm *VM) With(controls adapter.Controls) adapter.Request {
	request := vm.Request(0)
	request.Controls = controls
	return request
}

// Pause pauses the VM.
func (vm *VM) Pause() { vm.must("pausing", vm.T.Target.Pause(vm.T.Context(), vm.Request(0))) }

// Resume resumes the VM.
func (vm *VM) Resume() { vm.must("resuming", vm.T.Target.Resume(vm.T.Context(), vm.Request(0))) }

// Prepare holds the workload, where the target has a handshake.
func (vm *VM) Prepare() {
	if vm.T.Description.Has(adapter.Repair) {
		vm.must("preparing", vm.T.Target.Prepare(vm.T.Context(), vm.Request(0)))
	}
}

// Cancel cancels the VM's operation, and returns the time just before.
func (vm *VM) Cancel() time.Time {
	sent := time.Now()
	vm.must("cancelling", vm.T.Target.Cancel(vm.T.Context(), vm.Request(0)))
	return sent
}

// Status asks the target about the VM.
func (vm *VM) Status() adapter.Status {
	status, err := vm.T.Target.Status(vm.T.Context(), vm.Request(0))
	vm.must("asking about", err)
	return status
}

// Destroy ends the VM. It may be repeated.
func (vm *VM) Destroy() {
	if !vm.destroyed {
		vm.destroyed = true
		vm.Disconnect()
		vm.must("destroying", vm.T.Target.Destroy(vm.T.Context(), vm.Request(0)))
	}
}
