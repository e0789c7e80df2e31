package clocks

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// checkSampled ends the samplers of a guest with the given number of vCPUs online, and checks that no clock went back.
func checkSampled(what string, vm *rig.VM, vps int) {
	t := vm.T
	sampled := rig.Ask(vm, probe.StopSamplers, rig.None)
	if len(sampled) != vps || slices.ContainsFunc(sampled, func(s probe.Sampled) bool { return s.Samples == 0 }) {
		t.Brokenf("%s: not each of %d VPs read its clocks across the boundary: %+v", what, vps, sampled)
	}
	source := rig.Ask(vm, probe.UseClockSource, "").Current
	for _, clock := range []struct {
		name, source, unit string
		step               func(probe.Clocks) int64
	}{
		{rawCounter, "tsc", "ticks", func(c probe.Clocks) int64 { return c.TSC }},
		{"CLOCK_MONOTONIC", source, "ns", func(c probe.Clocks) int64 { return int64(c.Monotonic) }},
		{"CLOCK_BOOTTIME", source, "ns", func(c probe.Clocks) int64 { return int64(c.Boottime) }},
	} {
		var back []int
		smallest, readings := int64(math.MaxInt64), 0
		for _, s := range sampled {
			smallest, readings = min(smallest, clock.step(s.Smallest)), readings+s.Samples
			if clock.step(s.Smallest) < 0 {
				back = append(back, s.VP)
			}
		}
		observed := fmt.Sprintf("%d %s, in %d readings on %d VPs", smallest, clock.unit, readings, vps)
		if len(back) > 0 {
			observed = fmt.Sprintf("it goes back on VPs %v, by up to %d %s", back, -smallest, clock.unit)
		}
		t.Risking(underSource(clock.source, "time goes back, so its timers stall and its intervals are negative")).
			Concerning(what+": "+clock.name+" goes back").Check(what+": the smallest step of "+clock.name, len(back) == 0, "not below zero", observed)
	}
}

func neverBackwards(t *harness.T) {
	// A booted source, so that the boundary under test is the first that its clocks have seen.
	source := rig.Boot(t, anySource)
	offered := settledSources(source)
	for i, name := range offered.Available {
		if i > 0 && !t.Description.Has(adapter.CapturesClones) {
			source.Destroy()
			source = bootUnder(t, name)
		} else {
			useSource(source, name)
		}
		rig.Ask(source, probe.StartSamplers, rig.None)
		snapshot := captureQuietly(source)
		for _, policy := range t.Description.ClockPolicies {
			source.Destroy()
			source = snapshot.Restore(under(policy))
			what := fmt.Sprintf("%s, %s, ", name, policy.Name)
			checkSampled(what+"a restore", source, anySource.VPs)
			if i == 0 {
				rig.Ask(source, probe.StartSamplers, rig.None)
				// A clock that is set back to the snapshot must lose more than a slow resume adds to it.
				rig.Sleep(t, t.Patience(250*time.Millisecond))
				source.Pause()
				source.Resume()
				checkSampled(what+"a pause", source, anySource.VPs)
			}
		}
	}
}

// negativePause lets a VMM refuse the snapshot or restore it, as long as no clock goes back.
func negativePause(t *harness.T) {
	source := rig.Template(t, rig.Plain).Source(rig.RestoreRequest{})
	vps := len(source.Look().Online)
	rig.Ask(source, probe.StartSamplers, rig.None)
	snapshot := captureQuietly(source)
	future := inject.Altered(snapshot, adapter.AlterFromFuture)
	for _, policy := range t.Description.ClockPolicies {
		what := "under " + policy.Name
		clone, failure := future.Attempt(under(policy))
		if failure != nil {
			t.Notef("Under %s the restore fails, which sets no clock back: %v", policy.Name, failure)
			// Otherwise the copying alone could be what is refused.
			clone, what = inject.Altered(snapshot).Restore(under(policy)), what+", an unchanged copy"
		}
		checkSampled(what, clone, vps)
		clone.Destroy()
	}
}
