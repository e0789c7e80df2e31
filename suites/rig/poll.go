package rig

import (
	"context"
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// Eventually polls a condition for as long as harness.T.WithTimeout makes of patience.
func Eventually(t *harness.T, patience time.Duration, holds func() bool) bool {
	ctx, cancel := t.WithTimeout(patience)
	defer cancel()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		// The last look comes after the deadline, so a stall of the harness cannot cost it.
		expired := ctx.Err() != nil
		if holds() {
			return true
		}
		if expired && t.Context().Err() == nil {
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
		t.Brokenf("the case was cut short: %v", context.Cause(t.Context()))
	}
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
			if failure := op.Wait(); failure != nil {
				vm.T.For(Liveness).FromAdapter().Failf("%s failed before it reached its phase: %v", vm.Name, failure)
			}
			vm.T.FromAdapter().Failf("%s did not wait at its phase, and succeeded", vm.Name)
		}
		if meanwhile != nil && (status.VPRuns > 0 || !vm.T.Description.Has(adapter.CountRuns)) {
			meanwhile()
		}
		return false
	}) {
		vm.T.For(Liveness).FromAdapter().Failf("%s never reached its phase", vm.Name)
	}
}
