package lifecycle

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// pair is the smallest guest in which one VP can start without the other.
var pair = rig.Guest{VPs: 2}

// sweep fails call 1, 2, 3... until an operation has fewer calls than that. The number of interrupts varies
// from run to run, so a count taken beforehand would not do.
func sweep(t *harness.T, attempt func(adapter.Controls) (hit bool)) {
	const most = 500
	calls := 0
	for calls < most && attempt(adapter.Controls{FailCall: calls + 1}) {
		calls++
	}
	t.Check("backend calls that were failed", calls > 0 && calls < most, fmt.Sprint("from 1 to ", most), calls)
}

// fault is an operation in which a call was failed.
type fault struct {
	vm      *rig.VM
	what    string
	call    adapter.Call
	failure *adapter.Error
	status  adapter.Status
}

// faultIn returns nil if the operation had too few calls to be hit, and so must have worked.
func faultIn(vm *rig.VM, controls adapter.Controls, failure *adapter.Error) *fault {
	t := vm.T
	f := &fault{vm: vm, failure: failure, status: vm.Status()}
	if f.status.FailedCall == nil {
		t.Must(t.Check("with no call failed", failure == nil, "success", rig.Describe(failure)))
		return nil
	}
	f.call = *f.status.FailedCall
	f.what = fmt.Sprintf("call %d, %s", controls.FailCall, f.call.Name)
	if f.call.VP != nil {
		f.what += fmt.Sprint(" on VP ", *f.call.VP)
	}
	if f.call.Live {
		// The operation may have returned first. Then it is the VM's status that has the error.
		rig.Eventually(t, rig.Teardown.In(t.Environment), func() bool {
			f.status = vm.Status()
			return f.status.State == adapter.Stopped
		})
		t.Must(harness.Equal(t, f.what+": the VM", adapter.Stopped, f.status.State))
		if f.failure == nil {
			f.failure = f.status.Error
		}
	}
	named := f.failure != nil && f.failure.Cause == adapter.CauseBackend && f.failure.Phase != "" &&
		(f.call.VP == nil || f.failure.VP != nil && *f.failure.VP == *f.call.VP)
	t.Must(t.Check(f.what+": the error", named, "cause backend, with its phase and VP", rig.Describe(f.failure)))
	return f
}

// replaceStopped checks that all VPs have stopped with the one VP or interrupt that failed. Such a VM cannot
// carry on, so it returns another.
func (f *fault) replaceStopped(paused int, baseline *rig.ResourceUsage, template *rig.Snapshot) *rig.VM {
	checkVPThreads(f.vm.T, f.what, paused)
	f.vm.Destroy()
	baseline.CheckNothingLeft(f.what, f.vm)
	return template.Clone()
}

// checkVPThreads checks that the target is down to the threads that it has with its one VM paused.
func checkVPThreads(t *harness.T, what string, paused int) {
	var now int
	rig.Eventually(t, rig.Teardown.In(t.Environment), func() bool {
		now = rig.ReadResourceUsage(t).VPThreads()
		return now <= paused
	})
	t.Must(t.Check(what+": VP threads", now <= paused, fmt.Sprint("at most ", paused, ", as when paused"), now))
}

func restoreFaults(t *harness.T) {
	t.About("LIFE-1")
	template := rig.Template(t, pair)
	baseline := template.Baseline()
	sweep(t, func(controls adapter.Controls) bool {
		clone, failure := template.Attempt(rig.Controlled(controls))
		f := faultIn(clone, controls, failure)
		if f == nil {
			return false
		}
		if failure == nil {
			clone.Destroy()
		} else if !f.call.Live || failure.Refused {
			clone.CheckNoVPRan(f.what, failure)
		}
		baseline.CheckNothingLeft(f.what, clone)
		template.CheckRestores(f.what+", then a retry", rig.RestoreRequest{}).Destroy()
		return true
	})
}

// pausedThreads counts the target's named threads with the VM paused, and leaves it so.
func pausedThreads(vm *rig.VM) int {
	vm.Pause()
	// A thread that has returned may take a moment to leave /proc, and must not become an allowance.
	rig.Sleep(vm.T, vm.T.Patience(50*time.Millisecond))
	return rig.ReadResourceUsage(vm.T).VPThreads()
}

func resumeFaults(t *harness.T) {
	template := rig.Template(t, pair)
	baseline := template.Baseline()
	vm := template.Clone()
	paused := pausedThreads(vm)
	sweep(t, func(controls adapter.Controls) bool {
		vm.Pause()
		f := faultIn(vm, controls, rig.Failure(t, t.Target.Resume(t.Context(), vm.With(controls))))
		if f == nil {
			return false
		}
		if f.call.Live {
			vm = f.replaceStopped(paused, baseline, template)
		} else {
			checkStillPaused(f.what, vm, paused)
		}
		return true
	})
}

func resumeCancelled(t *harness.T) {
	vm := rig.Template(t, pair).Clone()
	paused := pausedThreads(vm)
	vm.Resume()
	phases := vm.Status().Phases
	t.Must(t.Check("phases of a resume", len(phases) > 0, "some", len(phases)))
	for _, phase := range phases {
		what := "a cancel before " + phase.Name
		vm.Pause()
		request := vm.With(adapter.Controls{HoldAt: phase.Name})
		resume := rig.Go(t, func(ctx context.Context) error { return t.Target.Resume(ctx, request) })
		vm.AwaitHold(resume, nil)
		resume.CheckEnds(what+": the time to end", rig.Cancel, vm.Cancel())
		vm.CheckFailed(what, resume.Wait(), adapter.CauseCancelled)
		checkStillPaused(what, vm, paused)
	}
}

// checkStillPaused checks that a resume which failed started nothing, and that another one works.
func checkStillPaused(what string, vm *rig.VM, paused int) {
	t, status := vm.T, vm.Status()
	checkVPThreads(t, what, paused)
	harness.Equal(t, what+": the VM, and its VPs run", "paused 0", fmt.Sprint(status.State, " ", status.VPRuns))
	retry := rig.Failure(t, t.Target.Resume(t.Context(), vm.Request(0)))
	t.Must(t.Check(what+", then a retry", retry == nil, "success", rig.Describe(retry)))
	t.Must(vm.CheckWorking(what + ", then a retry"))
}

func captureFaults(t *harness.T) {
	template := rig.Template(t, pair)
	baseline := template.Baseline()
	source := template.Clone()
	paused := pausedThreads(source)
	source.Resume()
	var last rig.Capturing
	sweep(t, func(controls adapter.Controls) bool {
		last = source.BeginCapture(source.With(controls))
		failure := last.Wait()
		f := faultIn(source, controls, failure)
		switch {
		case f == nil:
			return false
		case !f.call.Live:
			source.CheckCaptureUndone(f.what, last, adapter.CauseBackend)
			return true
		case failure != nil:
			last.CheckNoSnapshot(f.what)
		}
		source = f.replaceStopped(paused, baseline, template)
		return true
	})
	source.Destroy()
	baseline.CheckNothingLeft("after the sweep", source)
	retried := *template
	retried.Path = last.Path
	retried.CheckRestores("the capture that no call failed in", rig.RestoreRequest{})
}

func captureCancelled(t *harness.T) {
	source := rig.Template(t, pair).Clone()
	t.Must(t.Check("phases that the target names", len(t.Description.SnapshotPhases) > 0, "some", t.Description.SnapshotPhases))
	for _, phase := range t.Description.SnapshotPhases {
		what := "a cancel before " + phase
		capture := source.BeginCapture(source.With(adapter.Controls{HoldAt: phase}))
		source.AwaitHold(capture.Operation, nil)
		capture.CheckEnds(what+": the time to end", rig.Cancel, source.Cancel())
		source.CheckCaptureUndone(what, capture, adapter.CauseCancelled)
	}
	phases := t.Description.SnapshotPhases
	request := source.Request(t.Patience(500 * time.Millisecond))
	request.Controls.HoldAt = phases[min(2, len(phases)-1)]
	checkTimesOut("a deadline before "+request.Controls.HoldAt, source, request)
	source.Snapshot(rig.Capture{}).CheckRestores("a capture after all that", rig.RestoreRequest{})
}

func checkTimesOut(what string, source *rig.VM, request adapter.Request) {
	capture := source.BeginCapture(request)
	capture.CheckEnds(what+": the overrun", rig.Overrun, capture.Started.Add(time.Duration(request.TimeoutMS)*time.Millisecond))
	// The guest is told the deadline, and may be the first to say that it has passed.
	source.CheckCaptureUndone(what, capture, adapter.CauseDeadline, adapter.CauseGuest)
}

func prepareFails(t *harness.T) {
	source := rig.Template(t, rig.Proxied).Clone()
	rig.Ask(source, probe.InstallHook, rig.None)
	rig.Ask(source, probe.InjectFault, probe.Fault{Action: probe.PreSnapshotHook})
	source.CheckCaptureUndone("a hook that fails", source.BeginCapture(source.Request(0)), adapter.CauseGuest)
	rig.Ask(source, probe.InjectFault, probe.Fault{Action: probe.PreSnapshotHook, Stall: true})
	checkTimesOut("a hook that hangs", source, source.Request(t.Patience(500*time.Millisecond)))
	rig.Ask(source, probe.InjectFault, probe.Fault{})
	source.Snapshot(rig.Capture{}).CheckRestores("a capture after that", rig.RestoreRequest{})
}

func undoFails(t *harness.T) {
	t.About("LIFE-1")
	template := rig.Template(t, pair)
	baseline := template.Baseline()
	checkBoth := func(what string, vm *rig.VM, failure *adapter.Error) {
		vm.CheckFailed(what, failure, adapter.CauseBackend)
		t.Check(what+": the undo's error is reported too", failure.Undo != "", "an error", fmt.Sprintf("%q", failure.Undo))
		harness.Equal(t, what+": the VM", adapter.Stopped, vm.Status().State)
	}
	// By its fourth call a restore has made something that it must undo.
	clone, failure := template.Attempt(rig.Controlled(adapter.Controls{FailCall: 4, KeepFailing: true}))
	checkBoth("a restore", clone, failure)
	baseline.CheckNothingLeft("a restore", clone)

	source := template.Clone()
	source.Prepare()
	source.Pause()
	capture := source.BeginCapture(source.With(adapter.Controls{FailCall: 1, KeepFailing: true}))
	checkBoth("a capture", source, capture.Wait())
	capture.CheckNoSnapshot("a capture")
	source.Destroy()
	baseline.CheckNothingLeft("a capture", source)
}

func badDestination(t *harness.T) {
	source := rig.Template(t, pair).Clone()
	file := t.NewPath("file")
	t.Try(os.WriteFile(file, nil, 0o600))
	// Prepared first, so that there is something to undo.
	source.Prepare()
	source.CheckCaptureUndone("a path below a file", source.BeginCaptureTo(source.Request(0), filepath.Join(file, "snapshot")), adapter.CauseStorage)

	existing := source.Snapshot(rig.Capture{})
	before := digestTree(t, existing.Path)
	source.CheckFailed("an existing snapshot", source.BeginCaptureTo(source.Request(0), existing.Path).Wait(), adapter.CauseStorage)
	harness.Equal(t, "the existing snapshot's files", before, digestTree(t, existing.Path))
	source.CheckWorking("an existing snapshot")
}
