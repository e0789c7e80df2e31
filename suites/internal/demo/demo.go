// Package demo has the cases behind `clonecheck demo` and `clonecheck audit`. They are no part of the
// contract. Each leaves a table in its notes, a line a note, and fails if repair left something to repeat.
package demo

import (
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Cases lists the package's cases.
var Cases = []harness.Case{
	{ID: "demo", Title: "What repeats in clones, with and without repair", Run: demonstrate},
	{ID: "audit", Title: "What repeats in clones of the user's own guest", Run: audit},
}

// shelfTime is the least age of both snapshots at their restores, so that a stale clock shows.
const shelfTime = time.Second

// reading is what one clone's workload saw in its first run.
type reading struct {
	probe.Observation
	generation protocol.Generation
	// clockError is how far its wall clock lay outside the host's readings before and after.
	clockError time.Duration
}

var rows = []struct {
	name  string
	value func(reading) string
	// beyondRepair marks state that the workload keeps to itself.
	beyondRepair bool
}{
	{name: "generation ID", value: func(r reading) string { return unless(r.generation.IsZero(), r.generation.String()) }},
	{name: "host name", value: func(r reading) string { return r.Identity.Hostname }},
	{name: "machine ID", value: func(r reading) string { return r.Identity.MachineID }},
	{name: "boot ID", value: func(r reading) string { return r.Identity.BootID }},
	{name: "kernel draw", value: func(r reading) string { return r.Kernel }},
	{name: "cached generator", value: func(r reading) string { return fmt.Sprintf("%016x", r.Cached) }, beyondRepair: true},
	{name: "repaired generator", value: func(r reading) string { return unless(r.Repaired == 0, fmt.Sprintf("%016x", r.Repaired)) }},
}

func unless(absent bool, value string) string {
	if absent {
		return ""
	}
	return value
}

func demonstrate(t *harness.T) {
	unprepared, prepared := captureBoth(t, func() *rig.VM { return rig.Boot(t, rig.Guest{VPs: 1}) })
	rig.Sleep(t, shelfTime)
	raw, repaired := readTwo(unprepared, read), readTwo(prepared, read)

	table := newTable("", "no repair", "", "", "repaired", "", "")
	table.add("", "clone 1", "clone 2", "", "clone 3", "clone 4", "")
	for _, row := range rows {
		a, b, c, d := row.value(raw[0]), row.value(raw[1]), row.value(repaired[0]), row.value(repaired[1])
		table.add(row.name, short(a), short(b), compare(a, b), short(c), short(d), compare(c, d))
		if !row.beyondRepair {
			t.Check(row.name, compare(c, d) != repeats, "two values", c+" and "+d)
		}
	}
	off := func(r reading) string { return fmt.Sprintf("%+.3fs", r.clockError.Seconds()) }
	table.add("wall-clock error", off(raw[0]), off(raw[1]), "", off(repaired[0]), off(repaired[1]), "")
	table.note(t)
	t.Notef("")
	t.Notef("A kernel that sees a new generation ID reseeds by itself, though not at once.")
	t.Notef("No VMM can reach the cached generator. The repaired one follows the agent's seed.")
}

func read(clone *rig.VM, snapshot *rig.Snapshot) reading {
	before := time.Now()
	seen := clone.FirstRun(snapshot.Before)
	after := time.Now()
	return reading{
		Observation: seen, generation: clone.Look().Generation,
		clockError: min(seen.WallClock.Sub(before), 0) + max(seen.WallClock.Sub(after), 0),
	}
}

// captureBoth captures a guest without its help, and then with it.
func captureBoth(t *harness.T, boot func() *rig.VM) (unprepared, prepared *rig.Snapshot) {
	if !t.Description.Has(adapter.Repair) {
		t.Unsupportedf(reports.LacksFeature, "the target does not claim %q, so there is nothing to compare", adapter.Repair)
	}
	survives := t.Description.Has(adapter.SourceSurvives)
	source := boot()
	unprepared = source.Snapshot(rig.Capture{Unprepared: true, Last: !survives})
	if !survives {
		source = boot()
	}
	return unprepared, source.Snapshot(rig.Capture{Last: true})
}

// readTwo reads two clones, one after the other.
func readTwo[Reading any](snapshot *rig.Snapshot, read func(*rig.VM, *rig.Snapshot) Reading) (readings [2]Reading) {
	for i := range readings {
		clone := snapshot.Clone()
		readings[i] = read(clone, snapshot)
		clone.Destroy()
	}
	return readings
}
