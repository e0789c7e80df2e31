package rig

import (
	"slices"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// ValidTarget says whether the target declares count as a VP target.
func ValidTarget(t *harness.T, count int) bool {
	return len(t.Description.VPCounts) == 0 || slices.Contains(t.Description.VPCounts, count)
}

// RestartAdapter is for a check that values do not repeat between two processes of the VMM. The harness cannot
// restart an adapter that it only attached to, and the requirement is then partial.
func RestartAdapter(t *harness.T) {
	before := t.TargetPID
	if t.RestartTarget(); t.TargetPID == before {
		t.Unprovenf("that nothing repeats in a second process: the adapter was attached to, so it cannot be restarted")
	}
}

// CheckCopyRestores is the positive control of altered snapshots, whose refusal shows nothing if an unchanged
// copy is refused too. That fails the requirement only for one of its own causes. For any other, the adapter
// cannot copy a snapshot, which is an error.
func (s *Snapshot) CheckCopyRestores(request RestoreRequest, causes ...adapter.Cause) {
	clone, failure := s.Altered().Attempt(request)
	if failure != nil {
		s.Clone().Destroy()
		if !slices.Contains(causes, failure.Cause) {
			s.t.Brokenf("the adapter's unchanged copy of a snapshot does not restore: %v", failure)
		}
	}
	s.t.Must(s.t.FromAdapter().Check("an unchanged copy: the restore works", failure == nil, "success", Describe(failure)))
	clone.RunWorkload()
}

// During names another requirement for the checks that run makes, those in helpers included.
func During(t *harness.T, requirement string, run func()) {
	outer := t.Checker
	t.About(requirement)
	run()
	t.Checker = outer
}

// RequireHeld ends the case if the workload is loose before the event that the case is about. That breaks REP-1,
// and whatever the workload did next would show nothing more.
func (vm *VM) RequireHeld(when string) {
	During(vm.T, handshakeOrder, func() { vm.T.Must(vm.CheckHeld(when, vm.from.Before)) })
}

// RestoreHeld is Restore for a case that judges the first run of a proxied guest's workload. It first makes sure
// that this run comes after the repair.
func (s *Snapshot) RestoreHeld(request RestoreRequest) *VM {
	vm, order := s.BeginTraced(request)
	ack := vm.Repair(order)
	vm.RequireHeld("before the acknowledgement")
	vm.Release(ack)
	vm.AwaitReady()
	return vm
}
