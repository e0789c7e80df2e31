package lifecycle

import (
	"context"
	"os"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

func restoreFaults(t *harness.T, start inject.Start) {
	t.About(inject.BackendFailures)
	template, _ := pairTemplate(t)
	in := start(template)
	retry := func(what string) {
		rig.During(t, rig.NothingLeft, func() { in.Restore(inject.Fault{}).CheckRestored(what).Destroy() })
	}
	inject.Sweep(t, func(fault inject.Fault) inject.Trial {
		trial := in.Restore(fault)
		if !trial.Hit {
			trial.VM.Destroy()
			return trial
		}
		trial.CheckHandled()
		in.CheckNothingLeft(trial.Call, trial.VM)
		// Under ptrace, twice as many restores could outlast the case.
		if !in.Traces() {
			retry(trial.Call + ", then a retry")
		}
		return trial
	})
	retry("after the sweep")
}

func resumeFaults(t *harness.T, start inject.Start) {
	template, _ := pairTemplate(t)
	in := start(template)
	vm := in.Clone()
	inject.Sweep(t, func(fault inject.Fault) inject.Trial {
		trial := in.Resume(vm, fault)
		if !trial.Hit {
			vm.RunWorkload()
		} else if !trial.CheckHandled() {
			vm = in.Clone()
		}
		return trial
	})
}

func captureFaults(t *harness.T, start inject.Start) {
	template, _ := pairTemplate(t)
	in := start(template)
	source := stamp(template, in.Source())
	inject.Sweep(t, func(fault inject.Fault) inject.Trial {
		source.dirty()
		trial := in.Capture(source.VM, fault)
		running := !trial.Hit || trial.CheckHandled()
		t.Try(os.RemoveAll(trial.Path))
		if !running {
			source = stamp(template, in.Source())
		}
		return trial
	})
	source.checkRetry("every call fails in turn", inject.Destination(t))
	source.Destroy()
	in.CheckNothingLeft("after the sweep", source.VM)
}

func restoreUndoFails(t *harness.T, start inject.Start) {
	template, _ := pairTemplate(t)
	in := start(template)
	checkUndoFailed("a restore", in, in.Restore(inject.Fault{Undo: true}))
}

func captureUndoFails(t *harness.T, start inject.Start) {
	template, _ := pairTemplate(t)
	in := start(template)
	checkUndoFailed("a capture", in, in.Capture(in.Source(), inject.Fault{Undo: true}))
}

func checkUndoFailed(what string, in inject.Injector, trial inject.Trial) {
	trial.CheckUndoFailed(what)
	trial.VM.Destroy()
	in.CheckNothingLeft(what, trial.VM)
}

func resumeCancelled(t *harness.T) {
	template, _ := pairTemplate(t)
	vm := inject.WithHeartbeat(template.Clone())
	vm.Pause()
	vm.Resume()
	phases := vm.Status().Phases
	vm.RunWorkload()
	t.Must(t.FromAdapter().Check("phases of a resume", len(phases) > 0, "some", len(phases)))
	for _, phase := range phases {
		what := "a cancel before " + phase.Name
		written := inject.PauseQuietly(vm)
		request := inject.With(vm, adapter.Controls{HoldAt: phase.Name})
		resume := rig.Go(t, func(ctx context.Context) error { return t.Target.Resume(ctx, request) })
		inject.AwaitHold(vm, resume, nil)
		checkCancelEnds(what, vm, resume)
		vm.CheckFailed(what, resume.Wait(), adapter.CauseCancelled)
		inject.CheckStillPaused(what, vm, written)
	}
}

// checkCancelEnds cancels an operation. A cancel that is slow breaks REP-4, which alone bounds one, and not the
// case's own requirement.
func checkCancelEnds(what string, vm *rig.VM, operation *rig.Operation) {
	rig.During(vm.T, "REP-4", func() { operation.CheckEnds(what+": the time to end", rig.Cancel, vm.Cancel()) })
}
