package cpu

import (
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/vps"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// origin is what the second host needs to know of a snapshot.
type origin struct {
	Vendor string
	Flags  []string
	CPUID  probe.Leaves
}

func depart(snapshot *rig.Snapshot, cpuid probe.Leaves) {
	rig.Depart(snapshot, func(clone *rig.VM) origin { return origin{clone.T.Platform.Vendor, guestFlags(clone), cpuid} })
}

// arrive is for a second host of the same vendor. It also returns the guest's features that this host lacks.
func arrive(t *harness.T) (snapshot *rig.Snapshot, from origin, lacking []string) {
	snapshot, from = rig.Arrive[origin](t)
	if t.Platform.Vendor != from.Vendor {
		t.Unavailablef("the first host's CPU is from %s, and the second's from %s", from.Vendor, t.Platform.Vendor)
	}
	return snapshot, from, from.lackingOn(t)
}

func (o origin) lackingOn(t *harness.T) []string {
	return among(among(slices.Concat(optional, among(levelThree, optional, false)), o.Flags, true), t.Platform.Flags, false)
}

func leaveWhole(t *harness.T) {
	depart(rig.Template(t, rig.Plain).Source(rig.RestoreRequest{}).Snapshot(rig.CaptureForTransfer(t)), nil)
}

func refusedOnArrival(t *harness.T) {
	snapshot, _, lacking := arrive(t)
	if len(lacking) == 0 {
		t.Unavailablef("the second host has every feature that the guest was given")
	}
	t.Weigh(missingInstruction)
	checkRefusedHere(snapshot, "a second host without "+strings.Join(lacking, ", "), lacking)
}

func refusedByOtherVendor(t *harness.T) {
	snapshot, from := rig.Arrive[origin](t)
	if t.Platform.Vendor == from.Vendor {
		t.Unavailablef("both hosts' CPUs are from %s", from.Vendor)
	}
	// A VMM that cannot run here at all would seem to refuse.
	rig.Template(t, rig.Plain).Raw().Destroy()
	t.Weigh(harness.Major("The clone's kernel goes on with another vendor's MSRs, mitigations and system calls, and crashes or is unprotected."))
	// The hosts differ in more than their vendor, and an error may name any of that.
	checkRefusedHere(snapshot, "a second host of another vendor", append(from.lackingOn(t), "vendor", "intel", "amd", "msr", "tsc"))
}

// checkRefusedHere takes words of which the VMM's error should have one.
func checkRefusedHere(snapshot *rig.Snapshot, what string, words []string) {
	t := snapshot.T
	if !t.CanObserve() {
		clone, failure := snapshot.Attempt(rig.RestoreRequest{SkipRepair: true})
		clone.CheckFailed(what, failure, adapter.CauseCPU)
		clone.CheckNoVPRan(what, failure)
		return
	}
	o := rig.NewWatcher(t, observer.Host{}).Restore(snapshot, observer.Faults{})
	if o.Failure == nil && len(o.Entered) == 0 {
		t.Unsupportedf(reports.LacksControl, "the observer sees no VP of a clone that was restored")
	}
	o.CheckRefused(what, append(words, "xsave", cpuidWord)...)
}

func leaveWithProfile(t *harness.T) {
	depart(captureProfile(t, "x86-64-v2", levelTwo, rig.CaptureForTransfer(t)))
}

func restoredOnArrival(t *harness.T) {
	snapshot, from, lacking := arrive(t)
	if len(lacking) > 0 {
		t.Unavailablef("the second host is below the profile: it lacks %v", lacking)
	}
	const what = "on the second host"
	clone, failure := snapshot.Attempt(rig.RestoreRequest{})
	if failure != nil {
		t.FromAdapter().Risking(needlessRefusal).Failf("the restore %s failed: %v", what, failure)
	}
	t.Must(clone.CheckWorking(t.Risking(rig.Death), what))
	checkCPUID(clone, what, from.CPUID)
	vps.CheckOnline(clone, what, 1)
}
