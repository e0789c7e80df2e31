// Package inject makes a VMM's operations fail, so that a case is written once for every way to do that. An
// [Injector] causes the faults, and its [Judge] holds the VMM to as much as that way lets the case see.
//
// There are two injectors: the adapter's test controls, and the observer. A third is one more file, with a [Start]
// function for it. If it only fails other calls than these do, it can embed one of them.
package inject

import (
	"slices"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Fault is what goes wrong in one operation. The zero value is no fault.
type Fault struct {
	// Host is what the host lacks in a restore.
	Host observer.Host
	// SkewVP makes the hypervisor take a wrong TSC for that vCPU, without an error.
	SkewVP *int
	// Undo fails a call after which the operation has something to undo, and every later call.
	Undo bool

	// call is the call that Sweep fails, in the injector's own type, or countCalls.
	call any
}

// countCalls is the Fault.call of a sweep's first run, which fails nothing and finds the operation's calls.
type countCalls struct{}

// Injector runs operations with faults, on one snapshot and its clones. A case keeps only one VM alive at a time.
type Injector interface {
	// Clone returns a running clone, set up so that the injector can see its vCPUs stop.
	Clone() *rig.VM
	// Source is Clone for a guest that is to be captured.
	Source() *rig.VM

	Restore(Fault) Trial
	// Resume pauses the VM first, without the fault.
	Resume(*rig.VM, Fault) Trial
	Capture(*rig.VM, Fault) Trial

	// CheckNothingLeft checks REP-6 for the VM of the latest trial, once it has ended. The case must need adapter.FailCalls.
	CheckNothingLeft(what string, ended *rig.VM)

	// VPs lists the values of Fault.SkewVP, in ascending order.
	VPs() []int
	// CanHide says whether the MSR can be Fault.Host.WithoutMSR.
	CanHide(msr uint32) bool
	// Traces says that the VMM runs under ptrace, which slows each operation and can make one fail.
	Traces() bool
}

// Trial is an operation that was run with a fault.
type Trial struct {
	*Result
	Judge
}

// Result is what every injector knows of a trial.
type Result struct {
	VM *rig.VM
	// Failure is the operation's error, or else why its VM has stopped. It is nil for success.
	Failure *adapter.Error
	// Hit says that the operation made the call to fail, or wrote the TSC to skew.
	Hit bool
	// Call names the call that a sweep has failed.
	Call string
	// ReadBack says that the VMM was seen to read a skewed TSC back.
	ReadBack bool
	// Path is a capture's destination, in a directory of its own.
	Path string

	// mishandled says that a check of the trial has failed, and that the sweep may stop if it was also slow.
	mishandled bool
}

// Judge checks a trial against the evidence that its injector has.
type Judge interface {
	// CheckRefused checks that a restore or a resume failed for the reason, and that no vCPU ran.
	CheckRefused(what string, reason Reason)
	// CheckRestored checks that a restore worked in spite of the fault, and returns the clone.
	CheckRestored(what string) *rig.VM
	// CheckHandled checks a trial that Sweep has hit: LIFE-1 for a restore or a resume, LIFE-2 for a capture. It returns
	// whether the VM runs and can serve the next trial. If not, the VM has ended.
	CheckHandled() (running bool)
	// CheckUndoFailed checks a trial with Fault.Undo.
	CheckUndoFailed(what string)

	// calls returns the values of Fault.call to sweep, from the trial with countCalls.
	calls() []any
	// checkSweep is called on that same trial, and checks what only the whole sweep can show. Hits counts the calls that were failed.
	checkSweep(hits int)
}

// Reason is why a VMM must refuse.
type Reason struct {
	// Cause is what an adapter's error must have, and Message, if set, a lower-case word of that error's text.
	Cause   adapter.Cause
	Message string
	// Words has the names of the cause, one of which an observed VMM must say.
	Words []string
}

// operation is the kind of a trial.
type operation int

const (
	restore operation = iota
	resume
	capture
)

// Start makes an injector for a snapshot. The case must have destroyed its VMs.
type Start func(*rig.Snapshot) Injector

// Case returns c with run as its Run, under the adapter's controls, and as its Outside, under the observer.
func Case(run func(*harness.T, Start), c harness.Case) harness.Case {
	failsCalls := slices.Contains(c.Needs, adapter.FailCalls)
	c.Run = func(t *harness.T) { run(t, startControls) }
	c.Outside = func(t *harness.T) {
		run(t, func(s *rig.Snapshot) Injector { return startObserver(s, failsCalls) })
	}
	return c
}
