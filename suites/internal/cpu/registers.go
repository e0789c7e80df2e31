package cpu

import (
	"errors"
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/vps"
	"github.com/clonecheck/clonecheck/suites/rig"
)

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
	checkPatterns(t, only(true, results), len(planFor(mixedOnline).Busy))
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

func systemState(t *harness.T) {
	template, before := mixedTemplate(t)
	clone, _ := revive(template, "CPU-1")
	before.checkKept(clone)
}

// secondGeneration fails CPU-1 for what the first restore loses, and LIFE-3 for what only the second does.
func secondGeneration(t *harness.T) {
	template, booted := mixedTemplate(t)
	plan := planFor(mixedOnline)
	patterned := len(plan.Busy) + len(plan.Halted)
	t.About("CPU-1")
	child, results := revive(template, "CPU-1")
	patternsKept := checkPatterns(t, results, patterned)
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
	holdPatterns(child, plan)
	clone, results := revive(child.Snapshot(rig.Capture{Last: true, Before: &view}), "LIFE-3")
	inChild.checkKept(clone)
	if patternsKept {
		checkPatterns(t, results, patterned)
	}
}
