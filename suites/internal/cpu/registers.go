package cpu

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Of this guest's VPs, two are busy, two are halted, one is taken offline and one never starts.
var mixed = rig.Guest{VPs: 6, Online: 5}

const mixedOnline, busyVPs = 4, 2

// planFor makes the first VPs busy and halts the rest. Without a generation ID, all halt.
func planFor(t *harness.T, online int) (plan probe.PatternPlan) {
	for vp := range online {
		if vp < busyVPs && t.Description.Has(adapter.GenerationID) {
			plan.Busy = append(plan.Busy, vp)
		} else {
			plan.Halted = append(plan.Halted, vp)
		}
	}
	return plan
}

// unthrottle comes first in a guest that is to hold patterns.
func unthrottle(source *rig.VM) {
	if failures := rig.Ask(source, probe.Unthrottle, busyVPs); len(failures) > 0 {
		source.T.Notef("The guest may take a VP from its busy thread: %q", failures)
	}
}

// holdPatterns returns with a pattern live on each VP. The guest can then do nothing else, so it is
// prepared first.
func holdPatterns(source *rig.VM, plan probe.PatternPlan) {
	source.Prepare()
	rig.Tell(source, probe.HoldPatterns, plan)
	source.AwaitConsole(probe.PatternsLive)
	rig.Sleep(source.T, source.T.Patience(25*time.Millisecond)) // for the halted VPs to reach their idle loops
}

func mixedTemplate(t *harness.T) (*rig.Snapshot, system) {
	return rig.TemplateWith(t, "patterns", mixed, func(source *rig.VM) (rig.Capture, system) {
		unthrottle(source)
		rig.Ask(source, probe.SetOnline, probe.Hotplug{VP: mixedOnline})
		before := markSystem(source, mixedOnline, msrRanges)
		holdPatterns(source, planFor(t, mixedOnline))
		return rig.Capture{}, before
	})
}

// revive restores a snapshot whose loss of state may well be fatal to the guest.
func revive(t *harness.T, snapshot *rig.Snapshot) (*rig.VM, []probe.PatternResult) {
	clone, failure := snapshot.Attempt(rig.RestoreRequest{})
	t.Must(t.Check("the clone carries on", failure == nil, "success", rig.Describe(failure)))
	results, err := rig.TryAsk(clone, probe.ReadPatterns, rig.None)
	t.Must(t.Check("each VP reads its registers back", err == nil, "no error", err))
	return clone, results
}

// differences names each class of registers that was not read back as it was loaded.
func differences(result probe.PatternResult) (found []string) {
	for _, class := range result.Classes {
		if bytes.Equal(class.Loaded, class.Read) && len(class.Loaded) > 0 {
			continue
		}
		at := 0
		for at < min(len(class.Loaded), len(class.Read)) && class.Loaded[at] == class.Read[at] {
			at++
		}
		found = append(found, fmt.Sprintf("%s at byte %d is %.8x, not %.8x", class.Class, at, class.Read[at:], class.Loaded[at:]))
	}
	return found
}

func classNames(result probe.PatternResult) (names []string) {
	for _, class := range result.Classes {
		names = append(names, class.Class)
	}
	return names
}

func checkPatterns(t *harness.T, results []probe.PatternResult, want int) {
	t.Must(harness.Equal(t, "VPs with a pattern", want, len(results)))
	for _, result := range results {
		kind := map[bool]string{true: "busy", false: "halted"}[result.Busy]
		harness.Equal(t, fmt.Sprintf("changes on %s VP %d in %q", kind, result.VP, classNames(result)), "[]", fmt.Sprint(differences(result)))
	}
	for _, result := range results {
		if result.Busy && !result.OnVP {
			t.Brokenf("the thread of VP %d left it near the boundary, so its pattern proves nothing", result.VP)
		}
	}
}

func only(busy bool, results []probe.PatternResult) []probe.PatternResult {
	return slices.DeleteFunc(results, func(r probe.PatternResult) bool { return r.Busy != busy })
}

func busyRegisters(t *harness.T) {
	template, _ := mixedTemplate(t)
	_, results := revive(t, template)
	checkPatterns(t, only(true, results), 2)
}

func haltedAndOffline(t *harness.T) {
	template, _ := mixedTemplate(t)
	clone, results := revive(t, template)
	checkPatterns(t, only(false, results), len(planFor(t, mixedOnline).Halted))
	t.Notef("A sleeping thread's registers may have come back from guest memory. cpu/system-state has the proof for halted VPs.")
	clone.CheckVPs("as restored", mixedOnline)
	for vp, was := range []string{"taken offline", "never started"} {
		_, err := rig.TryAsk(clone, probe.SetOnline, probe.Hotplug{VP: mixedOnline + vp, Online: true})
		t.Must(t.Check("the VP that was "+was+" starts", err == nil, "no error", err))
	}
	clone.CheckVPs("with both started", mixed.VPs)
}

// missingClasses says which of the wanted classes some VP did not hold.
func missingClasses(results []probe.PatternResult, wanted ...string) (missing []string) {
	for _, class := range wanted {
		if len(results) == 0 || slices.ContainsFunc(results, func(r probe.PatternResult) bool { return !slices.Contains(classNames(r), class) }) {
			missing = append(missing, class)
		}
	}
	return missing
}

func amx(t *harness.T) {
	template, _ := mixedTemplate(t)
	_, results := revive(t, template)
	if missing := missingClasses(results, "AMX configuration", "AMX tiles"); missing != nil {
		t.Unsupportedf(reports.LacksFeature, "the target does not offer its guests %q", missing)
	}
	checkPatterns(t, only(true, results), 2)
}

func systemState(t *harness.T) {
	template, before := mixedTemplate(t)
	clone, _ := revive(t, template)
	before.checkKept(clone)
}

func secondGeneration(t *harness.T) {
	t.About("CPU-1")
	template, before := mixedTemplate(t)
	child, _ := revive(t, template)
	view := child.Before()
	holdPatterns(child, planFor(t, mixedOnline))
	clone, results := revive(t, child.Snapshot(rig.Capture{Last: true, Before: &view}))
	// Against the booted guest: what the first restore lost would look unchanged by the second.
	before.checkKept(clone)
	checkPatterns(t, results, mixedOnline)
}

func manyVPs(t *harness.T) {
	const vps = 16
	source := rig.Boot(t, rig.Guest{VPs: vps})
	unthrottle(source)
	view := source.Before()
	before := markSystem(source, vps, nil)
	holdPatterns(source, planFor(t, vps))
	clone, results := revive(t, source.Snapshot(rig.Capture{Last: true, Before: &view}))
	before.checkKept(clone)
	clone.CheckVPs("as restored", vps)
	checkPatterns(t, results, vps)
}
