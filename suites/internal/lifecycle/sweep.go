package lifecycle

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// mostSwept is the most calls of one operation that are failed in turn. Of more, a sample is.
const mostSwept = 48

// sampleCalls returns the numbers of the calls to fail, evenly spread, with the first and the last among them.
func sampleCalls(calls int) (numbers []int) {
	count := min(calls, mostSwept)
	for i := range count {
		numbers = append(numbers, 1+i*(calls-1)/max(count-1, 1))
	}
	return numbers
}

// countOnly fails a call that no operation reaches, for an adapter that counts calls only under that control.
var countOnly = adapter.Controls{FailCall: math.MaxInt32}

// sweep runs an operation once to count its calls, and then fails them in turn. Attempt returns the VM's status
// after the operation. Sweep returns the VPs that no failed call was for.
func sweep(t *harness.T, attempt func(adapter.Controls) adapter.Status) (unnamed []int, sampled bool) {
	calls := attempt(countOnly).Calls
	for vp := range pair.VPs {
		unnamed = append(unnamed, vp)
	}
	failed := 0
	for _, number := range sampleCalls(calls) {
		// The number of interrupts varies from run to run, so one of the last calls may not come.
		if call := attempt(adapter.Controls{FailCall: number}).FailedCall; call != nil {
			failed++
			unnamed = slices.DeleteFunc(unnamed, func(vp int) bool { return call.VP != nil && *call.VP == vp })
		}
	}
	t.Must(t.FromAdapter().Check("backend calls that were failed", failed > 0, "some", fmt.Sprint(failed, " of ", calls)))
	if sampled = calls > mostSwept; sampled {
		t.Notef("The operation makes %d backend calls, so an even sample of %d was failed.", calls, mostSwept)
	}
	return unnamed, sampled
}

// sweepState is sweep for an operation that loads or saves the state of every VP, and so has a call for each.
func sweepState(t *harness.T, attempt func(adapter.Controls) adapter.Status) {
	if unnamed, sampled := sweep(t, attempt); sampled && len(unnamed) > 0 {
		t.Unprovenf("that a failure on VPs %v is handled: the sample of calls held none of theirs", unnamed)
	} else {
		harness.None(t.FromAdapter(), "VPs for which no call was failed", unnamed)
	}
}

// fault is an operation in which a call may have been failed.
type fault struct {
	vm      *rig.VM
	what    string
	failure *adapter.Error
	status  adapter.Status
}

// faultIn reads how an operation with controls ended. If it had too few calls to be hit, it must have worked, and
// if the call was a live one, the VM must stop.
func faultIn(vm *rig.VM, controls adapter.Controls, failure *adapter.Error) fault {
	t := vm.T
	f := fault{vm: vm, failure: failure, status: vm.Status()}
	call := f.status.FailedCall
	if call == nil {
		if failure != nil && failure.Cause == adapter.CauseDeadline && controls.FailCall != countOnly.FailCall {
			t.Brokenf("%s did not reach call %d before the case's own deadline: %v", vm.Name, controls.FailCall, failure)
		} else if failure != nil {
			t.For(rig.Liveness).FromAdapter().Failf("%s failed although no call was made to: %v", vm.Name, failure)
		}
		return f
	}
	f.what = fmt.Sprintf("call %d, %s", controls.FailCall, call.Name)
	if call.VP != nil {
		f.what += fmt.Sprint(" on VP ", *call.VP)
	}
	if call.Live {
		// The operation may have returned first. Then it is the VM's status that has the error.
		var now adapter.Status
		rig.Eventually(t, rig.Teardown.Timeout(t), func() bool {
			now = vm.Status()
			return now.State == adapter.Stopped
		})
		t.Must(harness.Equal(t.For(backendFailures).FromAdapter(), f.what+": the VM", adapter.Stopped, now.State))
		f.failure = cmp.Or(f.failure, now.Error)
	}
	return f
}

// checkNamed checks the error that LIFE-1 asks of a restore, a resume or a running VM in which a call failed.
func (f fault) checkNamed() fault {
	if call, t := f.status.FailedCall, f.vm.T; call != nil {
		named := f.failure != nil && f.failure.Cause == adapter.CauseBackend && f.failure.Phase != "" &&
			(call.VP == nil || f.failure.VP != nil && *f.failure.VP == *call.VP)
		t.Must(t.For(backendFailures).FromAdapter().Check(f.what+": the error", named, "cause backend, with its phase and VP", rig.Describe(f.failure)))
	}
	return f
}

func (f fault) hit() bool { return f.status.FailedCall != nil }

// live says whether the call was one of the running machine, whose failure ends the VM.
func (f fault) live() bool { return f.hit() && f.status.FailedCall.Live }

// undoWasFailed says whether any call followed the failed one. Under KeepFailing it was failed too.
func (f fault) undoWasFailed(controls adapter.Controls) bool {
	return f.status.Calls > controls.FailCall
}
