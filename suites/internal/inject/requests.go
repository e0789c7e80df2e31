package inject

import (
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Controlled returns the request of a restore with test controls.
func Controlled(controls adapter.Controls) rig.RestoreRequest {
	return rig.RestoreRequest{Request: adapter.Request{Controls: controls}}
}

// With returns the request of an operation on vm that has test controls.
func With(vm *rig.VM, controls adapter.Controls) adapter.Request {
	request := vm.Request(0)
	request.Controls = controls
	return request
}

// AwaitHold waits until an operation stands at Controls.HoldAt, calling meanwhile while it does not.
func AwaitHold(vm *rig.VM, op *rig.Operation, meanwhile func()) {
	if !rig.Eventually(vm.T, vm.T.Patience(10*time.Second), func() bool {
		// The target may not have heard of the VM yet.
		status, _ := vm.T.Target.Status(vm.T.Context(), vm.Request(0))
		if status.Holding && status.State == adapter.Busy {
			return true
		}
		if op.EndsWithin(0) {
			if failure := op.Wait(); failure != nil {
				vm.T.For(rig.Liveness).FromAdapter().Failf("%s failed before it reached its phase: %v", vm.Name, failure)
			}
			vm.T.FromAdapter().Failf("%s did not wait at its phase, and succeeded", vm.Name)
		}
		if meanwhile != nil && (status.VPRuns > 0 || !vm.T.Description.Has(adapter.CountRuns)) {
			meanwhile()
		}
		return false
	}) {
		vm.T.For(rig.Liveness).FromAdapter().Failf("%s never reached its phase", vm.Name)
	}
}

// Altered returns a copy that the adapter has changed. The case must need adapter.AlterSnapshot.
func Altered(s *rig.Snapshot, alterations ...adapter.Alteration) *rig.Snapshot {
	altered := *s
	altered.Path = s.T.NewPath("altered")
	s.T.Try(s.T.Target.Alter(s.T.Context(), adapter.AlterRequest{Snapshot: s.Path, Path: altered.Path, Alterations: alterations}))
	return &altered
}

// CheckCopyRestores is the positive control of altered snapshots, whose refusal shows nothing if an unchanged
// copy is refused too. That fails the requirement only for one of its own causes. For any other, the adapter
// cannot copy a snapshot, which is an error. It returns the copy's clone.
func CheckCopyRestores(s *rig.Snapshot, request rig.RestoreRequest, causes ...adapter.Cause) *rig.VM {
	clone, failure := Altered(s).Attempt(request)
	if failure != nil {
		s.Clone().Destroy()
		if !slices.Contains(causes, failure.Cause) {
			s.T.Brokenf("the adapter's unchanged copy of a snapshot does not restore: %v", failure)
		}
	}
	s.T.Must(s.T.FromAdapter().Check("an unchanged copy: the restore works", failure == nil, "success", rig.Describe(failure)))
	clone.RunWorkload()
	return clone
}
