package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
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

// Console returns what the guest has written to its console.
func (vm *VM) Console() string {
	text, err := os.ReadFile(filepath.Join(vm.Dir, adapter.ConsoleFile))
	if !errors.Is(err, os.ErrNotExist) {
		vm.T.Try(err)
	}
	return string(text)
}

func (vm *VM) consoleTail() string {
	console := vm.Console()
	// Our init's own complaint, or a panic's first line, says more than whatever follows it.
	if cause := regexp.MustCompile(`(clonecheck[ -](guest|agent|probe):|Kernel panic).*`).FindString(console); cause != "" {
		return strings.TrimSpace(cause)
	}
	return console[max(0, len(console)-400):]
}

// AwaitConsole waits for the guest to write text.
func (vm *VM) AwaitConsole(text string) {
	if !Eventually(vm.T, vm.T.Patience(10*time.Second), func() bool { return strings.Contains(vm.Console(), text) }) {
		vm.T.Failf("%s never wrote %q; its console ends with %q", vm.Name, text, vm.consoleTail())
	}
}

// Eventually polls a condition for at most patience.
func Eventually(t *harness.T, patience time.Duration, holds func() bool) bool {
	deadline := time.Now().Add(patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		// The last look comes after the deadline, so a stall of the harness cannot cost it.
		expired := time.Now().After(deadline)
		if holds() {
			return true
		}
		if expired {
			return false
		}
		Sleep(t, pause)
	}
}

// Sleep waits, or ends a case whose time is up.
func Sleep(t *harness.T, d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.Context().Done():
		t.Brokenf("the case ran out of time")
	}
}

// NewProbe opens a connection of its own to the probe.
func (vm *VM) NewProbe(ctx context.Context) (*probe.Client, error) {
	for {
		conn, err := adapter.DialGuest(ctx, vm.T.Description.Transport, vm.Dir, probe.Port, adapter.ProbeSerialSocket)
		if err == nil {
			return probe.NewClient(conn), nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("no connection to the probe: %w", err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (vm *VM) probeClient(ctx context.Context) (_ *probe.Client, err error) {
	if vm.probe == nil {
		vm.probe, err = vm.NewProbe(ctx)
	}
	return vm.probe, err
}

// Disconnect closes the connection to the probe. The next question opens another.
func (vm *VM) Disconnect() {
	if vm.probe != nil {
		vm.probe.Close()
		vm.probe = nil
	}
}

// awaitProbe asks again and again, because a serial line loses what comes before the guest has opened it.
func (vm *VM) awaitProbe() (err error) {
	Eventually(vm.T, vm.T.Patience(30*time.Second), func() bool {
		_, err = TryAskFor(vm, vm.T.Patience(time.Second), probe.Connections, None)
		return err == nil || vm.Status().State == adapter.Stopped
	})
	return err
}

// Ask runs an operation in the guest. A guest that does not answer fails the case.
func Ask[Argument, Result any](vm *VM, op probe.Op[Argument, Result], argument Argument) Result {
	result, err := TryAsk(vm, op, argument)
	if errors.Is(err, probe.ErrFailed) {
		vm.T.Brokenf("%s: %v", vm.Name, err)
	}
	if err != nil {
		vm.T.Failf("%s: %v; its console ends with %q", vm.Name, err, vm.consoleTail())
	}
	return result
}

// TryAsk is Ask for a guest that may be gone.
func TryAsk[Argument, Result any](vm *VM, op probe.Op[Argument, Result], argument Argument) (Result, error) {
	return TryAskFor(vm, vm.T.Patience(15*time.Second), op, argument)
}

// TryAskFor is TryAsk with a time-out.
func TryAskFor[Argument, Result any](vm *VM, patience time.Duration, op probe.Op[Argument, Result], argument Argument) (result Result, err error) {
	ctx, cancel := context.WithTimeout(vm.T.Context(), patience)
	defer cancel()
	defer context.AfterFunc(vm.lost, cancel)()
	client, err := vm.probeClient(ctx)
	if err == nil {
		result, err = op.Call(ctx, client, argument)
	}
	if err != nil {
		vm.Disconnect()
	}
	return result, err
}

// Tell starts an operation in the guest without waiting for it.
func Tell[Argument, Result any](vm *VM, op probe.Op[Argument, Result], argument Argument) {
	Ask(vm, probe.Connections, None)
	vm.T.Try(op.Send(vm.probe, argument))
}

// Look returns the guest at a glance.
func (vm *VM) Look() probe.View { return Ask(vm, probe.Look, None) }

// RunWorkload has the workload run once more, and returns all its runs.
func (vm *VM) RunWorkload() []probe.Observation {
	runs := Ask(vm, probe.RunWorkload, vm.T.Patience(5*time.Second))
	if runs.Waiting > 0 {
		vm.T.Failf("the workload of %s does not run", vm.Name)
	}
	return runs.Seen
}

// CheckWorking checks that the guest runs, with its workload thawed.
func (vm *VM) CheckWorking(when string) bool {
	runs, err := TryAsk(vm, probe.RunWorkload, vm.T.Patience(2*time.Second))
	var observed any = fmt.Sprintf("%d requests unanswered", runs.Waiting)
	if err != nil {
		observed = err
	}
	return vm.T.Check(when+": the workload runs", err == nil && runs.Waiting == 0, "0 requests unanswered", observed)
}

// AwaitHold waits until an operation stands at Controls.HoldAt, calling meanwhile while it does not.
func (vm *VM) AwaitHold(op *Operation, meanwhile func()) {
	if !Eventually(vm.T, vm.T.Patience(10*time.Second), func() bool {
		// The target may not have heard of the VM yet.
		status, _ := vm.T.Target.Status(vm.T.Context(), vm.Request(0))
		if status.Holding && status.State == adapter.Busy {
			return true
		}
		if op.EndsWithin(0) {
			vm.T.Failf("%s did not wait at its phase, and ended with %s", vm.Name, Describe(op.Wait()))
		}
		if meanwhile != nil && (status.VPRuns > 0 || !vm.T.Description.Has(adapter.CountRuns)) {
			meanwhile()
		}
		return false
	}) {
		vm.T.Failf("%s never reached its phase", vm.Name)
	}
}
