// Package clones makes and compares the pairs of clones that `demo` and `audit` read.
package clones

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Needs is what a target must claim for CaptureBoth.
var Needs = []adapter.Capability{adapter.Repair}

// How two clones compare.
const (
	Repeats = "REPEATS"
	Differs = "differs"
	Absent  = "absent"
)

// Compare takes an empty value for one that a clone does not have.
func Compare(a, b string) string {
	switch {
	case a != b:
		return Differs
	case a == "":
		return Absent
	}
	return Repeats
}

// CaptureBoth captures a guest without its help, and then with it.
func CaptureBoth(t *harness.T, boot func() *rig.VM) (unprepared, prepared *rig.Snapshot) {
	survives := t.Description.Has(adapter.SourceSurvives)
	source := boot()
	unprepared = source.Snapshot(rig.Capture{Unprepared: true, Last: !survives})
	if !survives {
		source = boot()
	}
	return unprepared, source.Snapshot(rig.Capture{Last: true})
}

// ReadTwo reads two clones, one after the other.
func ReadTwo[Reading any](snapshot *rig.Snapshot, read func(*rig.VM, *rig.Snapshot) Reading) (readings [2]Reading) {
	for i := range readings {
		clone := snapshot.Clone()
		readings[i] = read(clone, snapshot)
		clone.Destroy()
	}
	return readings
}
