package cpu

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/guestlog"
	"github.com/clonecheck/clonecheck/suites/internal/vps"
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

// cloneMarked restores a snapshot whose VPs are in the state that the case is about. A clone that dies cannot say what it
// lost, so its death fails the requirement.
func cloneMarked(snapshot *rig.Snapshot, requirement string) *rig.VM {
	return snapshot.Staked(requirement, rig.Death).Clone()
}

// revive restores a snapshot with patterns, and reads them.
func revive(snapshot *rig.Snapshot, requirement string) (*rig.VM, []probe.PatternResult) {
	clone := cloneMarked(snapshot, requirement)
	return clone, rig.Ask(clone, probe.ReadPatterns, rig.None)
}

func classNames(result probe.PatternResult) (names []string) {
	for _, class := range result.Classes {
		names = append(names, class.Class)
	}
	return names
}

// checkPatterns returns whether every pattern was kept.
func checkPatterns(t *harness.T, results []probe.PatternResult, want int) (kept bool) {
	if len(results) != want {
		t.Brokenf("the probe reports patterns on %d VPs, not on %d", len(results), want)
	}
	changes := map[string][]string{}
	var classes []string
	for _, result := range results {
		kind := map[bool]string{true: "busy", false: "halted"}[result.Busy]
		for _, class := range result.Classes {
			if !slices.Contains(classes, class.Class) {
				classes = append(classes, class.Class)
			}
			if class.Change != "" {
				changes[class.Class] = append(changes[class.Class], fmt.Sprintf("on %s VP %d, %s", kind, result.VP, class.Change))
			}
			if !class.Taken {
				t.Unprovenf("that these survive, since they held no pattern before the boundary: %s", class.Class)
			}
		}
	}
	for _, class := range classes {
		found, observed := changes[class], "no change"
		if len(found) > 0 {
			// Each VP has a pattern of its own, so one stands for all.
			observed = fmt.Sprintf("a change on %d of them: %s", len(found), found[0])
		}
		t.Risking(lostData).Concerning(class).Check(fmt.Sprintf("%s on %d VPs", class, want), len(found) == 0, "no change", observed)
	}
	kept = len(changes) == 0
	for _, result := range results {
		if kept && result.Busy && !result.OnVP {
			t.Brokenf("the thread of VP %d left it near the boundary, so its pattern proves nothing", result.VP)
		}
	}
	return kept
}

// checkOnline checks the vCPUs of a clone that was given no target, which is VP-1's promise.
func checkOnline(clone *rig.VM, count int) {
	rig.During(clone.T, "VP-1", func() { vps.CheckOnline(clone, clone.Name, count) })
}

func only(busy bool, results []probe.PatternResult) []probe.PatternResult {
	return slices.DeleteFunc(results, func(r probe.PatternResult) bool { return r.Busy != busy })
}

func busyRegisters(t *harness.T) {
	template, _ := mixedTemplate(t)
	_, results := revive(template, "CPU-1")
	checkPatterns(t, only(true, results), 2)
}

func haltedAndOffline(t *harness.T) {
	template, _ := mixedTemplate(t)
	clone, results := revive(template, "CPU-1")
	checkPatterns(t, only(false, results), len(planFor(mixedOnline).Halted))
	t.Notef("A sleeping thread's registers may have come back from guest memory. cpu/system-state has the proof for halted VPs.")
	checkOnline(clone, mixedOnline)
	for vp, was := range []string{"taken offline", "never started"} {
		_, err := rig.TryAsk(clone, probe.SetOnline, probe.Hotplug{VP: mixedOnline + vp, Online: true})
		if err != nil && !errors.Is(err, probe.ErrFailed) {
			clone.Silentf("%s, starting the VP that was %s: %v", clone.Name, was, err)
		}
		t.Must(t.Risking(harness.Major("The guest cannot bring a CPU online.")).Check("the VP that was "+was+" starts", err == nil, "no error", err))
	}
	vps.CheckOnline(clone, "with both started", mixed.VPs)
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

func systemState(t *harness.T) {
	template, before := mixedTemplate(t)
	clone, _ := revive(template, "CPU-1")
	before.checkKept(clone)
}

// secondGeneration fails CPU-1 for what the first restore loses, and LIFE-3 for what only the second does.
func secondGeneration(t *harness.T) {
	template, booted := mixedTemplate(t)
	t.About("CPU-1")
	child, results := revive(template, "CPU-1")
	patternsKept := checkPatterns(t, results, mixedOnline)
	inChild, systemKept := booted.checkKept(child)

	t.About("LIFE-3")
	if !t.Description.Has(adapter.CapturesClones) {
		t.Unprovenf("that a second restore keeps the registers: the target cannot capture a clone")
		return
	}
	if !patternsKept || !systemKept {
		t.Unprovenf("that a second restore keeps the registers which the first already loses")
	}
	view := child.Before()
	holdPatterns(child, planFor(mixedOnline))
	clone, results := revive(child.Snapshot(rig.Capture{Last: true, Before: &view}), "LIFE-3")
	inChild.checkKept(clone)
	if patternsKept {
		checkPatterns(t, results, mixedOnline)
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
