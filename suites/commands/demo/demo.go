// Package demo is `clonecheck demo`: what repeats in clones of the reference guest, with and without repair.
package demo

import (
	"context"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/proxy"
	"github.com/clonecheck/clonecheck/suites/rig"
)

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

// Result is what four clones read. The first two were not repaired.
type Result struct {
	Rows []Row
	// ClockErrors are how far each wall clock lay outside the host's readings.
	ClockErrors [4]time.Duration
}

// Row is one thing that should be each clone's own. A clone that lacks it has an empty value.
type Row struct {
	Name         string
	Values       [4]string
	BeyondRepair bool
}

// Run clones a guest twice without repair and twice with it.
func Run(ctx context.Context, session *harness.Session, _ struct{}, _ func(string)) (Result, error) {
	return harness.Perform(ctx, session, []adapter.Capability{adapter.Repair}, func(t *harness.T) (result Result) {
		survives := t.Description.Has(adapter.SourceSurvives)
		source := rig.Boot(t, rig.Guest{VPs: 1})
		unprepared := source.Snapshot(rig.Capture{Unprepared: true, Last: !survives})
		if !survives {
			source = rig.Boot(t, rig.Guest{VPs: 1})
		}
		prepared := source.Snapshot(rig.Capture{Last: true})
		rig.Sleep(t, shelfTime)
		raw, repaired := [2]reading{read(unprepared), read(unprepared)}, [2]reading{read(prepared), read(prepared)}
		for _, row := range rows {
			values := [4]string{row.value(raw[0]), row.value(raw[1]), row.value(repaired[0]), row.value(repaired[1])}
			result.Rows = append(result.Rows, Row{row.name, values, row.beyondRepair})
		}
		result.ClockErrors = [4]time.Duration{raw[0].clockError, raw[1].clockError, repaired[0].clockError, repaired[1].clockError}
		return result
	})
}

// read makes a clone, and destroys it.
func read(snapshot *rig.Snapshot) reading {
	clone := snapshot.Clone()
	before := time.Now()
	seen := proxy.FirstRun(clone, snapshot.Before)
	after := time.Now()
	generation := clone.Look().Generation
	clone.Destroy()
	return reading{
		Observation: seen, generation: generation,
		clockError: min(seen.WallClock.Sub(before), 0) + max(seen.WallClock.Sub(after), 0),
	}
}

// Repeating names what repair should have renewed and did not.
func (r Result) Repeating() (names []string) {
	for _, row := range r.Rows {
		if !row.BeyondRepair && compare(row.Values[2], row.Values[3]) == repeats {
			names = append(names, row.Name)
		}
	}
	return names
}

// String returns the table and its explanation.
func (r Result) String() string {
	// The end of a value is kept, since host names start alike.
	short := func(value string) string { return value[max(0, len(value)-8):] }
	table := [][]string{{"", "no repair", "", "", "repaired", "", ""}, {"", "clone 1", "clone 2", "", "clone 3", "clone 4", ""}}
	for _, row := range r.Rows {
		v := row.Values
		table = append(table, []string{row.Name, short(v[0]), short(v[1]), compare(v[0], v[1]), short(v[2]), short(v[3]), compare(v[2], v[3])})
	}
	off := func(clone int) string { return fmt.Sprintf("%+.3fs", r.ClockErrors[clone].Seconds()) }
	return lineUp(append(table, []string{"wall-clock error", off(0), off(1), "", off(2), off(3), ""})) + `
A kernel that sees a new generation ID reseeds by itself, though not at once.
No VMM can reach the cached generator. The repaired one follows the agent's seed.
`
}

const repeats = "REPEATS"

func compare(a, b string) string {
	switch {
	case a != b:
		return "differs"
	case a == "":
		return "absent"
	}
	return repeats
}

// lineUp makes a table of cells, which may come from a guest.
func lineUp(rows [][]string) string {
	var padded, text strings.Builder
	columns := tabwriter.NewWriter(&padded, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(columns, reports.Printable(cell), "\t")
		}
		fmt.Fprintln(columns)
	}
	_ = columns.Flush() // A strings.Builder takes every write.
	for line := range strings.Lines(padded.String()) {
		fmt.Fprintln(&text, strings.TrimRight(line, " \n"))
	}
	return text.String()
}
