package cpu

import (
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/guestlog"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Of this guest's vCPUs, two are busy, two are halted, one is taken offline and one never starts.
var mixed = rig.Guest{VPs: 6, Online: busyVPs, Cmdline: leaveSpeculationAlone}

const mixedOnline, busyVPs = 4, 2

// planFor makes the first vCPUs busy and halts the rest.
func planFor(online int) probe.PatternPlan {
	all := rig.FirstVPs(online)
	return probe.PatternPlan{Busy: all[:busyVPs], Halted: all[busyVPs:]}
}

// startVPs comes first in a guest that is to hold patterns, which boots with only its busy vCPUs. Early in a boot every
// vCPU takes every tick, and in the lab many of them leave no time for the boot itself.
func startVPs(source *rig.VM, count int) {
	if failures := rig.Ask(source, probe.Unthrottle, busyVPs); len(failures) > 0 {
		source.T.Notef("The guest may take a VP from its busy thread: %q", failures)
	}
	for vp := busyVPs; vp < count; vp++ {
		rig.Ask(source, probe.SetOnline, probe.Hotplug{VP: vp, Online: true})
	}
}

// holdPatterns returns with a pattern live on each vCPU. The guest can then do nothing else, so it is
// prepared first.
func holdPatterns(source *rig.VM, plan probe.PatternPlan) {
	t := source.T
	// Without a generation ID nothing tells a busy thread of the boundary. It spins for a set time, within which the guest is paused.
	var spin time.Duration
	if !t.Description.Has(adapter.GenerationID) {
		spin = t.Patience(500*time.Millisecond + time.Duration(len(plan.Halted))*75*time.Millisecond)
		plan.Ticks = uint64(spin.Seconds() * rig.Ask(source, probe.TSCRate, rig.None))
	}
	source.Prepare()
	began := time.Now()
	rig.Tell(source, probe.HoldPatterns, plan)
	guestlog.Await(source, probe.PatternsLive)
	rig.Sleep(t, t.Patience(25*time.Millisecond)) // for the halted vCPUs to reach their idle loops
	if spin > 0 {
		source.Pause()
		if took := time.Since(began); took > spin*9/10 {
			t.Brokenf("the host took %v to pause the guest, so its VPs may no longer have been busy", took)
		}
	}
}

func mixedTemplate(t *harness.T) (*rig.Snapshot, system) {
	return rig.TemplateWith(t, "patterns", mixed, func(source *rig.VM) (rig.Capture, system) {
		startVPs(source, mixedOnline+1)
		rig.Ask(source, probe.SetOnline, probe.Hotplug{VP: mixedOnline})
		before := markSystem(source, mixedOnline, sweptMSRs)
		holdPatterns(source, planFor(mixedOnline))
		return rig.Capture{}, before
	})
}

func classNames(result probe.PatternResult) (names []string) {
	for _, class := range result.Classes {
		names = append(names, class.Class)
	}
	return names
}

// missingClasses says which of the wanted classes some vCPU did not hold.
func missingClasses(results []probe.PatternResult, wanted ...string) (missing []string) {
	for _, class := range wanted {
		if len(results) == 0 || slices.ContainsFunc(results, func(r probe.PatternResult) bool { return !slices.Contains(classNames(r), class) }) {
			missing = append(missing, class)
		}
	}
	return missing
}

// components returns a case that passes only if these XSAVE components held patterns.
func components(wanted ...string) func(*harness.T) {
	return func(t *harness.T) {
		template, _ := mixedTemplate(t)
		_, results := revive(template, "CPU-1")
		if missing := missingClasses(results, wanted...); missing != nil {
			t.Unsupportedf(reports.LacksFeature, "the target does not offer its guests %q", missing)
		}
		checkPatterns(t, only(true, results), 2)
	}
}

func manyVPs(t *harness.T) {
	const vps = 16
	source := rig.Boot(t, rig.Guest{VPs: vps, Online: busyVPs, Cmdline: leaveSpeculationAlone})
	startVPs(source, vps)
	view := source.Before()
	before := markSystem(source, vps, nil)
	holdPatterns(source, planFor(vps))
	clone, results := revive(source.Snapshot(rig.Capture{Last: true, Before: &view}), "CPU-1")
	before.checkKept(clone)
	checkPatterns(t, results, vps)
	checkOnline(clone, vps)
}
