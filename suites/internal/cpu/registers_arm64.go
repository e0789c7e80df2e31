package cpu

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Of this guest's vCPUs, the first runs the probe, one is busy, one is halted, one is taken offline and one never starts.
var mixed = rig.Guest{VPs: 5, Online: mixedOnline, Cmdline: "isolcpus=1-2"}

const mixedOnline = 3

func planFor(int) probe.PatternPlan { return probe.PatternPlan{Busy: []int{1}, Halted: []int{2}} }

func holdPatterns(source *rig.VM, plan probe.PatternPlan) {
	source.Prepare()
	rig.Ask(source, probe.HoldPatterns, plan)
	rig.Sleep(source.T, source.T.Patience(25*time.Millisecond)) // for the halted vCPU to reach its idle loop
}

func mixedTemplate(t *harness.T) (*rig.Snapshot, system) {
	return rig.TemplateWith(t, "patterns", mixed, func(source *rig.VM) (rig.Capture, system) {
		rig.Ask(source, probe.SetOnline, probe.Hotplug{VP: mixedOnline, Online: true})
		rig.Ask(source, probe.SetOnline, probe.Hotplug{VP: mixedOnline})
		rig.Ask(source, probe.MarkSystem, mixedOnline)
		before := readSystem(source)
		holdPatterns(source, planFor(mixedOnline))
		return rig.Capture{}, before
	})
}

// system is each online VP's answer to probe.ReadSystem.
type system []map[string]uint64

func readSystem(vm *rig.VM) (s system) {
	for vp := range mixedOnline {
		s = append(s, rig.Ask(vm, probe.ReadSystem, vp))
	}
	return s
}

// checkKept also returns the clone's own readings.
func (before system) checkKept(clone *rig.VM) (after system, kept bool) {
	t := clone.T
	after, kept = readSystem(clone), true
	for _, name := range slices.Sorted(maps.Keys(before[0])) {
		harm, isDebug := lostInterrupts, name == probe.Breakpoint || name == probe.Watchpoint
		if isDebug {
			harm = lostDebugging
		} else if name == probe.SpareSGIs {
			harm = harness.Note("None for Linux, which never sends these interrupts.")
		}
		var changes []string
		for vp := range before {
			if isDebug && before[vp][name] == 0 && after[vp][name] == 0 {
				t.Unprovenf("that a %s survives, since it did not fire before the boundary", name)
			}
			if before[vp][name] != after[vp][name] {
				changes = append(changes, fmt.Sprintf("on VP %d it is %#x, not %#x", vp, after[vp][name], before[vp][name]))
			}
		}
		what, observed := name, fmt.Sprintf("no change; VP 1 has %#x", after[1][name])
		if isDebug {
			what = "the hits of a " + name
		}
		if len(changes) > 0 {
			observed, kept = strings.Join(changes, "; "), false
		}
		t.Risking(harm).Concerning(name).Check(fmt.Sprintf("%s on %d VPs", what, len(before)), len(changes) == 0, "no change", observed)
	}
	return after, kept
}
