package cpu

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// quietPeriod is how long a vCPU is given to do something that it should not.
const quietPeriod = 50 * time.Millisecond

// spareVP is the one that Linux has not started.
const spareVP = 1

// startSpare returns a source whose spare vCPU has loaded the returned patterns in ring 0, and has halted. The
// source may be a clone, because all that is judged is set after its restore.
func startSpare(t *harness.T) (*rig.VM, map[string]uint32) {
	source := rig.Template(t, rig.Proxied).Source(rig.RestoreRequest{})
	checkOnline(source, rig.Proxied.Online)
	patterns, err := rig.TryAsk(source, probe.StartSpareVP, rig.None)
	if errors.Is(err, probe.ErrFailed) {
		t.Unavailablef("this guest kernel does not let the probe run code in ring 0: %v", err)
	} else if err != nil {
		source.Silentf("%s: %v", source.Name, err)
	}
	prepareSpare(source, "start", func(spare probe.SpareVP) bool { return spare.Halts > 0 })
	return source, patterns
}

func awaitSpare(vm *rig.VM, holds func(probe.SpareVP) bool) (spare probe.SpareVP, held bool) {
	held = rig.Eventually(vm.T, vm.T.Patience(time.Second), func() bool {
		spare = rig.Ask(vm, probe.ReadSpareVP, rig.None)
		return holds(spare)
	})
	return spare, held
}

// prepareSpare waits for a step before the boundary. A vCPU that fails there shows nothing about restores.
func prepareSpare(source *rig.VM, step string, holds func(probe.SpareVP) bool) {
	if spare, held := awaitSpare(source, holds); !held {
		source.T.Unavailablef("before any boundary, the probe's ring-0 program did not %s (halts: %d, wakes: %d, NMIs: %d)", step, spare.Halts, spare.Wakes, spare.NMIs)
	}
}

// settledSpare reads the spare vCPU once it has had time to run.
func settledSpare(vm *rig.VM) probe.SpareVP {
	vm.Look() // A restore without repair may return before any vCPU has run.
	rig.Sleep(vm.T, vm.T.Patience(quietPeriod))
	return rig.Ask(vm, probe.ReadSpareVP, rig.None)
}

func ringZeroState(t *harness.T) {
	source, patterns := startSpare(t)
	rig.Ask(source, probe.SendNMI, rig.None)
	prepareSpare(source, "take an NMI", func(spare probe.SpareVP) bool { return spare.NMIs == 1 && spare.Halts >= 2 })
	before := settledSpare(source)
	if unmarked := changedNamed(spareVP, patterns, before.Registers); unmarked != nil {
		t.Unprovenf("that these survive, since they held no pattern before the boundary: %s", describe(unmarked))
	}

	clone := cloneMarked(source.Snapshot(rig.Capture{Last: true}), "CPU-1")
	if before.Wakes == 0 {
		woken := t.Risking(harness.Minor("Code that halts for good runs on. Linux halts again."))
		harness.Equal(woken, "the times that a VP, halted with interrupts off, woke by itself", 0, settledSpare(clone).Wakes)
	} else {
		t.Unprovenf("that a halted VP stays halted: it woke by itself before the boundary")
	}
	rig.Ask(clone, probe.SendNMI, rig.None)
	after, _ := awaitSpare(clone, func(spare probe.SpareVP) bool { return spare.NMIs > before.NMIs })
	t.Must(harness.Equal(t.Risking(lostData), "the NMIs that it takes when sent one", 1, after.NMIs-before.NMIs))
	t.Notef("These held a pattern: %s.", strings.Join(slices.Sorted(maps.Keys(patterns)), ", "))
	checkLosses(t.Checker, "the halted VP's registers and tables", len(before.Registers), changedNamed(spareVP, before.Registers, after.Registers))
}

// leaveNMIPending keeps the spare vCPU in its NMI handler with a second NMI waiting, and returns its count of NMIs.
func leaveNMIPending(source *rig.VM) int {
	taken := rig.Ask(source, probe.ReadSpareVP, rig.None).NMIs + 1
	entered := func(spare probe.SpareVP) bool { return spare.NMIs == taken }
	rig.Ask(source, probe.HoldNMIHandler, true)
	rig.Ask(source, probe.SendNMI, rig.None)
	prepareSpare(source, "take an NMI", entered)
	rig.Ask(source, probe.SendNMI, rig.None)
	settledSpare(source)
	prepareSpare(source, "keep a second NMI masked", entered)
	return taken
}

func pendingNMI(t *harness.T) {
	source, _ := startSpare(t)
	// The control: with no boundary, the second NMI waits and is then delivered.
	taken := leaveNMIPending(source)
	rig.Ask(source, probe.HoldNMIHandler, false)
	prepareSpare(source, "take a pending NMI", func(spare probe.SpareVP) bool { return spare.NMIs == taken+1 && spare.Halts >= 2 })

	taken = leaveNMIPending(source)
	clone := cloneMarked(source.Snapshot(rig.Capture{Last: true}), "CPU-1")
	t.Weigh(harness.Minor("An NMI that falls on the boundary is lost or nests, so a profile sample or a backtrace goes missing."))
	t.Must(harness.Equal(t, "NMIs taken while they were masked", 0, settledSpare(clone).NMIs-taken))
	rig.Ask(clone, probe.HoldNMIHandler, false)
	awaitSpare(clone, func(spare probe.SpareVP) bool { return spare.NMIs > taken })
	harness.Equal(t, "NMIs taken once the handler has returned", 1, settledSpare(clone).NMIs-taken)
}
