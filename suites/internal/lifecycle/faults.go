package lifecycle

import (
	"context"
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// The requirements of the cases that make an operation fail.
const (
	backendFailures = "LIFE-1"
	captureUndone   = "LIFE-2"
)

// beating returns a clone whose console shows whether any of its VPs runs.
func beating(template *rig.Snapshot) *rig.VM {
	vm := template.Clone()
	vm.StartHeartbeat()
	return vm
}

// beatingSource is beating for a guest that is to be captured.
func beatingSource(template *rig.Snapshot) *rig.VM {
	vm := template.Source(rig.RestoreRequest{})
	vm.StartHeartbeat()
	return vm
}

// canUndoCaptures begins the part of a case that is about LIFE-2, and says whether the target has such a part.
func canUndoCaptures(t *harness.T) bool {
	t.About(captureUndone)
	survives := t.Description.Has(adapter.SourceSurvives)
	if !survives {
		t.Unprovenf("that a capture is undone: the target's sources never carry on")
	}
	return survives
}

// replaceStopped checks that all VPs have stopped with the one VP or interrupt that failed. Such a VM cannot
// carry on, so it returns another.
func (f fault) replaceStopped(baseline *rig.ResourceUsage, template *rig.Snapshot) *rig.VM {
	f.vm.CheckHeartbeatStops(f.vm.T.For(backendFailures), f.what)
	f.vm.Destroy()
	baseline.CheckNothingLeft(f.what, f.vm)
	return beatingSource(template)
}

func restoreFaults(t *harness.T) {
	t.About(backendFailures)
	template, _ := pairTemplate(t)
	baseline := template.Baseline()
	sweepState(t, func(controls adapter.Controls) adapter.Status {
		request := rig.Controlled(controls)
		if controls.FailCall != countOnly.FailCall {
			// A VMM that swallows the error may start a guest that never answers, which should not cost a minute.
			request.TimeoutMS = t.Patience(4 * time.Second).Milliseconds()
		}
		clone, failure := template.Attempt(request)
		f := faultIn(clone, controls, failure).checkNamed()
		if failure == nil {
			clone.Destroy()
		} else if !f.live() || failure.Refused {
			clone.CheckNoVPRan(f.what, failure)
		}
		if f.hit() {
			baseline.CheckNothingLeft(f.what, clone)
			template.CheckRestoresAs(t.For(rig.NothingLeft), f.what+", then a retry", rig.RestoreRequest{}).Destroy()
		}
		return f.status
	})
}

func resumeFaults(t *harness.T) {
	template, _ := pairTemplate(t)
	baseline := template.Baseline()
	vm := beating(template)
	unnamed, _ := sweep(t, func(controls adapter.Controls) adapter.Status {
		written := vm.PauseQuietly()
		f := faultIn(vm, controls, rig.Failure(t, t.Target.Resume(t.Context(), vm.With(controls)))).checkNamed()
		switch {
		case f.live():
			vm = f.replaceStopped(baseline, template)
		case f.hit():
			checkStillPaused(f.what, vm, written)
		default:
			vm.RunWorkload()
		}
		return f.status
	})
	// Unlike a restore, a resume need not call the hypervisor for each VP.
	if len(unnamed) > 0 {
		t.Unprovenf("that a resume starts all VPs or none: no call for VPs %v was failed", unnamed)
	}
}

func resumeCancelled(t *harness.T) {
	template, _ := pairTemplate(t)
	vm := beating(template)
	vm.Pause()
	vm.Resume()
	phases := vm.Status().Phases
	vm.RunWorkload()
	t.Must(t.FromAdapter().Check("phases of a resume", len(phases) > 0, "some", len(phases)))
	for _, phase := range phases {
		what := "a cancel before " + phase.Name
		written := vm.PauseQuietly()
		request := vm.With(adapter.Controls{HoldAt: phase.Name})
		resume := rig.Go(t, func(ctx context.Context) error { return t.Target.Resume(ctx, request) })
		vm.AwaitHold(resume, nil)
		checkCancelEnds(what, vm, resume, backendFailures)
		vm.CheckFailed(what, resume.Wait(), adapter.CauseCancelled)
		checkStillPaused(what, vm, written)
	}
}

// checkCancelEnds cancels an operation. A cancel that is slow breaks REP-4, which alone bounds one, and not the
// case's own requirement.
func checkCancelEnds(what string, vm *rig.VM, operation *rig.Operation, own string) {
	vm.T.About("REP-4")
	operation.CheckEnds(what+": the time to end", rig.Cancel, vm.Cancel())
	vm.T.About(own)
}

// checkStillPaused checks that a resume which failed started nothing, and that another one works.
func checkStillPaused(what string, vm *rig.VM, written int) {
	t := vm.T
	vm.CheckNotResumed(what, written)
	retry := rig.Failure(t, t.Target.Resume(t.Context(), vm.Request(0)))
	t.Must(t.FromAdapter().Check(what+", then a retry", retry == nil, "success", rig.Describe(retry)))
	t.Must(vm.CheckWorking(what + ", then a retry"))
}

// undoFails fails one call and all that follow it. A VMM whose undo makes no call has no second error to report.
func undoFails(t *harness.T) {
	template, _ := pairTemplate(t)
	baseline := template.Baseline()
	checkBoth := func(what string, f fault, controls adapter.Controls) (undoFailed bool) {
		t.Must(t.FromAdapter().Check(what+": a call was failed", f.hit(), fmt.Sprint("call ", controls.FailCall), fmt.Sprint(f.status.Calls, " calls")))
		f.vm.CheckFailed(what, f.failure, adapter.CauseBackend)
		if !f.undoWasFailed(controls) {
			t.Notef("The undo of %s makes no backend call, so it cannot be made to fail.", what)
			return false
		}
		t.FromAdapter().Check(what+": the undo's error is reported too", f.failure.Undo != "", "an error", fmt.Sprintf("%q", f.failure.Undo))
		harness.Equal(t.FromAdapter(), what+": the VM", adapter.Stopped, f.vm.Status().State)
		return true
	}

	t.About(backendFailures)
	counted := template.Restore(rig.RestoreRequest{Request: adapter.Request{Controls: countOnly}, SkipRepair: true})
	// Half way through its calls, a restore has made something that it must undo.
	controls := adapter.Controls{FailCall: max((counted.Status().Calls+1)/2, 1), KeepFailing: true}
	counted.Destroy()
	clone, failure := template.Attempt(rig.Controlled(controls))
	checkBoth("a restore", faultIn(clone, controls, failure).checkNamed(), controls)
	clone.Destroy()
	baseline.CheckNothingLeft("a restore", clone)

	if !canUndoCaptures(t) {
		return
	}
	source := beatingSource(template)
	source.Prepare()
	source.Pause()
	controls.FailCall = 1
	capture := source.BeginCapture(source.With(controls))
	if checkBoth("a capture", faultIn(source, controls, capture.Wait()), controls) {
		capture.CheckNoSnapshot("a capture")
		source.CheckHeartbeatStops(t.Checker, "a capture")
	} else {
		source.CheckCaptureUndone("a capture", capture, adapter.CauseBackend)
	}
	source.Destroy()
	baseline.CheckNothingLeft("a capture", source)
}
