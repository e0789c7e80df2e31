package rig

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// The requirements that the rig's own checks name.
const (
	// Liveness is broken by a pause, a snapshot or a restore that fails or leaves the guest silent.
	Liveness = "LIFE-5"
	// SecondGeneration is broken by a clone of a clone that dies, where the first clone lived.
	SecondGeneration = "LIFE-3"
	// NothingLeft is broken by whatever remains of a clone that has ended.
	NothingLeft = "REP-6"
)

// VM is a source or a clone. It is destroyed at the end of its case.
type VM struct {
	T     *harness.T
	Name  string
	Dir   string
	Guest Guest
	// Devices are the VM's own, in the order of Guest.Devices.
	Devices []adapter.Device
	// Link is nil unless it has a NIC.
	Link *Link

	// From, Restoring and Result are a clone's snapshot, the operation that makes it, and the target's account of it.
	// Timeout is the deadline that the restore was sent, if any.
	From      *Snapshot
	Restoring *Operation
	Result    adapter.RestoreResult
	Timeout   time.Duration
	// Undelivered is the error of the latest message to the handshake proxy, for the reason of a later failure.
	Undelivered error

	probe *probe.Client
	// hearing is nil for a VM that was booted.
	hearing *hearing
	// silence, unless it is zero, is how long the guest may take for what it usually does at once.
	silence time.Duration
	// lost says that the restore has failed.
	lost      context.Context
	destroyed bool
	stake     *stake
	// requested says that the VM has met a pause, a snapshot or another operation since it was booted or restored.
	requested bool
	// lastAnswer is zero until the probe has answered.
	lastAnswer answer
	// ordinary says that the restore's request was empty, and passed that its handshake has been let through the proxy.
	ordinary, passed bool
}

func newVM(t *harness.T, kind string, g Guest) *VM {
	vm := &VM{T: t, Dir: t.NewPath(kind), Guest: g, lost: context.Background(), silence: silenceOf(t, g)}
	vm.Name = filepath.Base(vm.Dir)
	t.Try(os.Mkdir(vm.Dir, 0o700))
	t.Cleanup(vm.Destroy)
	t.Examine(vm.Name)
	return vm
}

// must ends the case, with a failed check of the requirement, if an operation failed.
func (vm *VM) must(requirement, doing string, err error) {
	if failure := Failure(vm.T, err); failure != nil {
		vm.T.For(requirement).FromAdapter().Failf("%s %s failed: %v", doing, vm.Name, failure)
	}
}

// mustLive is must for an operation that the guest has to live through.
func (vm *VM) mustLive(doing string, err error) {
	if failure := Failure(vm.T, err); failure != nil {
		vm.explainHang(failure)
		vm.Blame().FromAdapter().Failf("%s %s failed: %v", doing, vm.Name, failure)
	}
}

// goesSilent is the subject of any silence, since the first question to go unanswered varies from run to run.
const goesSilent = "the guest goes silent"

// Silentf ends the case because the guest does not answer or run. After a boundary that is a failed check, as
// Blame says. Before any, it is an error: the contract says nothing of a guest that was only booted.
func (vm *VM) Silentf(format string, args ...any) {
	reason := fmt.Sprintf(format, args...) + "; " + vm.SignsOfLife()
	if vm.From == nil && !vm.requested {
		vm.T.Brokenf("before any pause or snapshot, %s", reason)
	}
	vm.Blame().Concerning(goesSilent).Failf("%s", reason)
}

// Request returns the request of an operation on the VM. With a timeout of zero, only a hang ends it.
func (vm *VM) Request(timeout time.Duration) adapter.Request {
	vm.requested = true
	vm.T.Examine(vm.Name)
	return adapter.Request{VM: vm.Name, TimeoutMS: timeout.Milliseconds()}
}

// Pause pauses the VM.
func (vm *VM) Pause() { vm.mustLive("pausing", vm.T.Target.Pause(vm.T.Context(), vm.Request(0))) }

// Resume resumes the VM.
func (vm *VM) Resume() {
	vm.mustLive("resuming", vm.T.Target.Resume(vm.T.Context(), vm.Request(0)))
}

// Prepare freezes the workload, where the target has a handshake.
func (vm *VM) Prepare() {
	if vm.T.Description.Has(adapter.Repair) {
		vm.mustLive("preparing", vm.T.Target.Prepare(vm.T.Context(), vm.Request(0)))
	}
}

// Cancel cancels the VM's operation, and returns the time just before.
func (vm *VM) Cancel() time.Time {
	sent := time.Now()
	vm.must("REP-4", "cancelling", vm.T.Target.Cancel(vm.T.Context(), vm.Request(0)))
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
		defer vm.T.Examine(vm.T.Examine(vm.Name))
		vm.must(NothingLeft, "destroying", vm.T.Target.Destroy(vm.T.Context(), vm.Request(0)))
	}
}
