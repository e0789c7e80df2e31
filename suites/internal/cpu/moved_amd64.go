package cpu

import (
	"encoding/json"
	"os"
	"path/filepath"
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

// transfer is what the second host needs to know of a snapshot.
type transfer struct {
	Snapshot *rig.Snapshot
	Vendor   string
	Flags    []string
	CPUID    probe.Leaves
}

const transferFile = "transfer.json"

// captureForTransfer returns a capture into the case's transfer directory.
func captureForTransfer(t *harness.T) rig.Capture {
	t.Try(os.Mkdir(t.TransferDir(), 0o700))
	return rig.Capture{Last: true, Path: filepath.Join(t.TransferDir(), "snapshot")}
}

// depart ends the first half with its positive control: the snapshot restores where it was made.
func depart(t *harness.T, snapshot *rig.Snapshot, cpuid probe.Leaves) {
	clone := snapshot.Raw()
	flags := guestFlags(clone)
	t.Check("on the first host: the restore works", true, "a guest that answers", "a guest that answers")
	vendor := t.Platform.Vendor
	text, err := json.Marshal(transfer{snapshot, vendor, flags, cpuid})
	t.Try(err)
	t.Try(os.WriteFile(filepath.Join(t.TransferDir(), transferFile), text, 0o600))
}

// arrive returns the transfer, and the guest's features that this host lacks.
func arrive(t *harness.T) (arrived transfer, lacking []string) {
	text, err := os.ReadFile(filepath.Join(t.TransferDir(), transferFile))
	t.Try(err)
	t.Try(json.Unmarshal(text, &arrived))
	arrived.Snapshot = arrived.Snapshot.For(t)
	flags, vendor := t.Platform.Flags, t.Platform.Vendor
	if vendor != arrived.Vendor {
		t.Unavailablef("the first host's CPU is from %s, and the second's from %s", arrived.Vendor, vendor)
	}
	return arrived, among(among(slices.Concat(optional, among(levelThree, optional, false)), arrived.Flags, true), flags, false)
}

func leaveWhole(t *harness.T) {
	depart(t, rig.Template(t, rig.Plain).Source(rig.RestoreRequest{}).Snapshot(captureForTransfer(t)), nil)
}

func refusedOnArrival(t *harness.T) {
	arrived, lacking := arrive(t)
	if len(lacking) == 0 {
		t.Unavailablef("the second host has every feature that the guest was given")
	}
	what := "a second host without " + strings.Join(lacking, ", ")
	t.Weigh(missingInstruction)
	if !t.CanObserve() {
		clone, failure := arrived.Snapshot.Attempt(rig.RestoreRequest{SkipRepair: true})
		clone.CheckFailed(what, failure, adapter.CauseCPU)
		clone.CheckNoVPRan(what, failure)
		return
	}
	o := rig.NewWatcher(t, observer.Host{}).Restore(arrived.Snapshot, observer.Faults{})
	if o.Failure == nil && len(o.Entered) == 0 {
		t.Unsupportedf(reports.LacksControl, "the observer sees no VP of a clone that was restored")
	}
	o.CheckRefused(what, append(lacking, "xsave", cpuidWord)...)
}

func leaveWithProfile(t *harness.T) {
	snapshot, cpuid := captureProfile(t, "x86-64-v2", levelTwo, captureForTransfer(t))
	depart(t, snapshot, cpuid)
}

func restoredOnArrival(t *harness.T) {
	arrived, lacking := arrive(t)
	if len(lacking) > 0 {
		t.Unavailablef("the second host is below the profile: it lacks %v", lacking)
	}
	const what = "on the second host"
	clone, failure := arrived.Snapshot.Attempt(rig.RestoreRequest{})
	if failure != nil {
		t.FromAdapter().Risking(needlessRefusal).Failf("the restore %s failed: %v", what, failure)
	}
	t.Must(clone.CheckWorking(t.Risking(rig.Death), what))
	checkCPUID(clone, what, arrived.CPUID)
	vps.CheckOnline(clone, what, 1)
}
