package inject

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// controls injects faults with the adapter's own test controls. The adapter's typed errors let it check the cause,
// the phase, the vCPU and the undo's error too.
type controls struct {
	t        *harness.T
	snapshot *rig.Snapshot
	baseline *rig.ResourceUsage
	// captures says that the baseline allows for captures.
	captures bool
	// failedVPs lists the vCPU of each failed call that had one.
	failedVPs []int
}

func startControls(s *rig.Snapshot) Injector {
	return &controls{t: s.T, snapshot: s, baseline: s.Baseline()}
}

// neverReached is a Controls.FailCall that fails nothing. Some adapters count calls only under that control.
const neverReached = math.MaxInt32

func controlsFor(fault Fault) adapter.Controls {
	c := adapter.Controls{HostWithout: fault.Host.Without, HostMaxVPs: fault.Host.MaxVPs, SkewVP: fault.SkewVP, KeepFailing: fault.Undo}
	switch call := fault.call.(type) {
	case countCalls:
		c.FailCall = neverReached
	case int:
		c.FailCall = call
	}
	return c
}

func (in *controls) Clone() *rig.VM { return WithHeartbeat(in.snapshot.Clone()) }

func (in *controls) Source() *rig.VM {
	if !in.captures {
		in.captures, in.baseline = true, in.snapshot.CaptureBaseline()
	}
	return WithHeartbeat(in.snapshot.Source(rig.RestoreRequest{}))
}

func (in *controls) Restore(fault Fault) Trial {
	request := Controlled(controlsFor(fault))
	if _, swept := fault.call.(int); swept {
		// A VMM that swallows the error may start a guest that never answers, which should not cost a minute.
		request.TimeoutMS = in.t.Patience(4 * time.Second).Milliseconds()
	}
	if fault.Undo {
		counted := in.snapshot.Restore(rig.RestoreRequest{Request: adapter.Request{Controls: adapter.Controls{FailCall: neverReached}}, SkipRepair: true})
		// Half way through its calls, a restore has made something that it must undo.
		request.Controls.FailCall = max((counted.Status().Calls+1)/2, 1)
		counted.Destroy()
	}
	clone, failure := in.snapshot.Attempt(request)
	return in.finish(&controlled{Result: Result{VM: clone}, operation: restore, sent: request.Controls, returned: failure})
}

func (in *controls) Resume(vm *rig.VM, fault Fault) Trial {
	c := &controlled{Result: Result{VM: vm}, operation: resume, sent: controlsFor(fault), written: PauseQuietly(vm)}
	c.returned = rig.Failure(in.t, in.t.Target.Resume(in.t.Context(), With(vm, c.sent)))
	return in.finish(c)
}

func (in *controls) Capture(vm *rig.VM, fault Fault) Trial {
	sent := controlsFor(fault)
	if fault.Undo {
		// The undo is the resume of this pause, so it is due from the first call on.
		vm.Prepare()
		vm.Pause()
		sent.FailCall = 1
	}
	capturing := vm.BeginCapture(With(vm, sent), "")
	return in.finish(&controlled{Result: Result{VM: vm, Path: capturing.Path}, operation: capture, sent: sent, returned: capturing.Wait(), capturing: capturing})
}

func (in *controls) CheckNothingLeft(what string, ended *rig.VM) {
	in.baseline.CheckNothingLeft(what, ended)
}

func (in *controls) VPs() []int { return rig.FirstVPs(in.snapshot.Guest.VPs) }

func (*controls) CanHide(uint32) bool { return false }

func (*controls) Traces() bool { return false }

// controlled is the Judge of an operation with test controls.
type controlled struct {
	Result
	*controls
	operation operation
	sent      adapter.Controls
	// returned is the operation's own error. Status is read after it, if a call was to fail.
	returned *adapter.Error
	status   adapter.Status
	// written is the console's length before a resume.
	written   int
	capturing rig.Capturing
}

// finish reads how an operation ended. If it had too few calls to be hit, it must have worked. If the failed call was
// one of the running machine, the VM must stop.
func (in *controls) finish(c *controlled) Trial {
	t, vm, trial := in.t, c.VM, Trial{&c.Result, c}
	c.controls, c.Failure = in, c.returned
	if c.sent.FailCall == 0 {
		c.Hit = true // The adapter's word: it claims the control.
		return trial
	}
	c.status = vm.Status()
	call := c.status.FailedCall
	if call == nil {
		if c.Failure != nil && c.Failure.Cause == adapter.CauseDeadline && c.sent.FailCall != neverReached {
			t.Brokenf("%s did not reach call %d before the case's own deadline: %v", vm.Name, c.sent.FailCall, c.Failure)
		} else if c.Failure != nil {
			t.For(rig.Liveness).FromAdapter().Failf("%s failed although no fault was injected: %v", vm.Name, c.Failure)
		}
		return trial
	}
	c.Hit, c.Call = true, fmt.Sprintf("call %d, %s", c.sent.FailCall, call.Name)
	if call.VP != nil {
		c.Call += fmt.Sprint(" on VP ", *call.VP)
		in.failedVPs = append(in.failedVPs, *call.VP)
	}
	if call.Live {
		// The operation may have returned first. Then it is the VM's status that has the error.
		var now adapter.Status
		rig.Eventually(t, rig.Teardown.Timeout(t), func() bool {
			now = vm.Status()
			return now.State == adapter.Stopped
		})
		t.Must(harness.Equal(t.For(BackendFailures).FromAdapter(), c.Call+": the VM", adapter.Stopped, now.State))
		c.Failure = cmp.Or(c.Failure, now.Error)
	}
	return trial
}

func (c *controlled) CheckRefused(what string, reason Reason) {
	c.VM.CheckFailed(what, c.Failure, reason.Cause)
	if c.operation == resume {
		checkNotResumed(what, c.VM, c.written)
		c.VM.Resume()
		c.VM.CheckWorking(c.t.For(rig.Liveness), "a second resume")
	} else {
		c.VM.CheckNoVPRan(what, c.Failure)
		c.CheckNothingLeft(what, c.VM)
	}
	if text := c.Failure.Message; reason.Message != "" {
		c.t.Risking(rig.Wording).FromAdapter().Check(what+": the error names it", strings.Contains(strings.ToLower(text), reason.Message), reason.Message, text)
	}
}

func (c *controlled) CheckRestored(what string) *rig.VM { return c.VM.CheckRestored(what) }

// sampleCalls returns the numbers of the calls to fail, evenly spread, with the first and the last among them.
func sampleCalls(calls int) (numbers []int) {
	count := min(calls, mostSwept)
	for i := range count {
		numbers = append(numbers, 1+i*(calls-1)/max(count-1, 1))
	}
	return numbers
}

func (c *controlled) calls() (calls []any) {
	for _, number := range sampleCalls(c.status.Calls) {
		calls = append(calls, number)
	}
	return calls
}

// checkSweep keeps an adapter from passing with a few token calls: it must have failed one for each vCPU.
func (c *controlled) checkSweep(hits int) {
	t, calls := c.t, c.status.Calls
	t.Must(t.FromAdapter().Check("backend calls that were failed", hits > 0, "some", fmt.Sprint(hits, " of ", calls)))
	if calls > mostSwept {
		t.Notef("The operation makes %d backend calls, so an even sample of %d was failed.", calls, mostSwept)
	}
	spared := slices.DeleteFunc(c.VPs(), func(vp int) bool { return slices.Contains(c.failedVPs, vp) })
	switch {
	case c.operation == resume:
		// Unlike a restore or a capture, a resume need not call the hypervisor for each vCPU.
		if len(spared) > 0 {
			t.Unprovenf("that a resume starts all VPs or none: no call for VPs %v was failed", spared)
		}
	case calls > mostSwept && len(spared) > 0:
		t.Unprovenf("that a failure on VPs %v is handled: the sample of calls held none of theirs", spared)
	default:
		harness.None(t.FromAdapter(), "VPs for which no call was failed", spared)
	}
}

func (c *controlled) CheckHandled() (running bool) {
	vm, live := c.VM, c.status.FailedCall.Live
	if c.operation == capture && !live {
		CheckCaptureUndone(c.Call, vm, c.capturing, adapter.CauseBackend)
		return true
	}
	if c.operation == capture && c.returned != nil {
		checkNoSnapshot(c.t, c.Call, c.Path)
	}
	c.checkError()
	switch {
	case c.operation == restore:
		// A restore that has failed is not destroyed, since the VMM must clean up by itself.
		if c.returned == nil {
			vm.Destroy()
		} else if !live || c.returned.Refused {
			vm.CheckNoVPRan(c.Call, c.returned)
		}
	case live:
		checkHeartbeatStops(c.t.For(BackendFailures), c.Call, vm)
		vm.Destroy()
		c.CheckNothingLeft(c.Call, vm)
	default:
		CheckStillPaused(c.Call, vm, c.written)
		return true
	}
	return false
}

// checkError checks the error that LIFE-1 asks of a restore, a resume or a running VM in which a call failed.
func (c *controlled) checkError() {
	call, failure := c.status.FailedCall, c.Failure
	checker := c.t.For(BackendFailures).FromAdapter()
	c.t.Must(checker.Check(c.Call+": the error", rig.GaveUp(failure), "a failure that is no timeout", rig.Describe(failure)))
	named := failure.Cause == adapter.CauseBackend && failure.Phase != "" && (call.VP == nil || failure.VP != nil && *failure.VP == *call.VP)
	checker.Risking(rig.Wording).Check(c.Call+": what the error names", named, "cause backend, with its phase and VP", failure)
}

func (c *controlled) CheckUndoFailed(what string) {
	t, vm := c.t, c.VM
	t.Must(t.FromAdapter().Check(what+": a call was failed", c.Hit, fmt.Sprint("call ", c.sent.FailCall), fmt.Sprint(c.status.Calls, " calls")))
	if c.operation == restore {
		c.checkError()
	}
	vm.CheckFailed(what, c.Failure, adapter.CauseBackend)
	if c.status.Calls <= c.sent.FailCall {
		t.Notef("The undo of %s makes no backend call, so it cannot be made to fail.", what)
		if c.operation == capture {
			CheckCaptureUndone(what, vm, c.capturing, adapter.CauseBackend)
		}
		return
	}
	t.Risking(rig.Wording).FromAdapter().Check(what+": the undo's error is reported too", c.Failure.Undo != "", "an error", fmt.Sprintf("%q", c.Failure.Undo))
	harness.Equal(t.FromAdapter(), what+": the VM", adapter.Stopped, vm.Status().State)
	if c.operation == capture {
		checkNoSnapshot(t, what, c.Path)
		checkHeartbeatStops(t.Checker, what, vm)
	}
}
