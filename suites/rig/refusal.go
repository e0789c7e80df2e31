package rig

import (
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// RestoreRequest is the adapter's type of that name.
type RestoreRequest = adapter.RestoreRequest

// Wording is the harm of an error that does not say what it should.
var Wording = harness.Note("No guest suffers, but whoever reads the error cannot tell its cause.")

// GaveUp says whether the VMM itself ended an operation. One that only ran out of time did not.
func GaveUp(failure *adapter.Error) bool {
	return failure != nil && failure.Cause != harness.CauseHang && failure.Cause != adapter.CauseDeadline
}

// CheckFailed checks that an operation failed for one of the causes, and ends the case if it succeeded. A VMM that
// gives up, but names another cause, gets a note.
func (vm *VM) CheckFailed(what string, failure *adapter.Error, causes ...adapter.Cause) {
	vm.T.Examine(vm.Name)
	var names []string
	for _, cause := range causes {
		names = append(names, string(cause))
	}
	held := failure != nil && slices.Contains(causes, failure.Cause)
	checker := vm.T.FromAdapter()
	if !held && GaveUp(failure) {
		checker = checker.Risking(Wording)
	}
	checker.Check(what+": the error", held, "cause "+strings.Join(names, " or "), Describe(failure))
	vm.T.Must(failure != nil)
}

// CheckNoVPRan checks that a restore which failed ran no vCPU: by the adapter's account, and by the clone's
// console. An empty console counts as evidence only if the snapshot's run marks show in an ordinary restore.
func (vm *VM) CheckNoVPRan(what string, failure *adapter.Error) {
	t := vm.T
	harness.Equal(t.FromAdapter(), what+": the error says that no VP ran", true, failure.Refused)
	counted := t.Description.Has(adapter.CountRuns)
	if counted {
		harness.Equal(t.FromAdapter(), what+": VPs run", 0, vm.Status().VPRuns)
	}
	if written := len(vm.Console()); written > 0 || vm.From.ShowsRuns() {
		harness.Equal(t, what+": bytes that the guest wrote to its console", 0, written)
	} else if !counted {
		t.Unprovenf("that no VP ran before a refusal: the target counts no runs, and the guest was not seen to write when it runs")
	}
}

// CheckRefused checks that a restore is refused: it fails for one of the causes, no vCPU runs, and nothing is
// left of it. Only the last of these is a check of REP-6.
func (s *Snapshot) CheckRefused(baseline *ResourceUsage, what string, request RestoreRequest, causes ...adapter.Cause) *adapter.Error {
	vm, failure := s.Attempt(request)
	vm.CheckFailed(what, failure, causes...)
	vm.CheckNoVPRan(what, failure)
	baseline.CheckNothingLeft(what, vm)
	return failure
}

// runMarks belongs to a snapshot whose guest was writing to its console at the boundary. Altered copies share
// their original's.
type runMarks struct {
	original Snapshot
	seen     bool
}

// ShowsRuns is the positive control of an empty console: it says whether a clone of the unaltered snapshot writes
// without being asked anything. It is false without Capture.RunMarks.
func (s *Snapshot) ShowsRuns() bool {
	t, h := s.T, s.runMarks
	if h == nil || h.seen {
		return h != nil
	}
	defer t.Examine(t.Examine(""))
	control := h.original
	control.T = t
	clone, failure := control.Attempt(RestoreRequest{SkipRepair: true})
	h.seen = failure == nil && Eventually(t, t.Patience(2*time.Second), func() bool { return strings.Contains(clone.Console(), probe.RunMark) })
	clone.Destroy()
	t.Notef("Control: an ordinary restore of this snapshot writes to its console at once: %t.", h.seen)
	return h.seen
}
