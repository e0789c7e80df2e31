package clocks

import (
	"fmt"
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
	if len(sampled) != vps {
		t.Brokenf("%s: %d VPs read their clocks, in place of %d", what, len(sampled), vps)
	}
	for _, s := range sampled {
		step := s.Smallest
		var faults []string
		for _, fault := range []struct {
			found bool
			what  string
		}{
			{s.Samples == 0, "no readings"}, {step.TSC < 0, "the raw TSC goes back"},
			{step.Monotonic < 0, "CLOCK_MONOTONIC goes back"}, {step.Boottime < 0, "CLOCK_BOOTTIME goes back"},
		} {
			if fault.found {
				faults = append(faults, what+": "+fault.what)
			}
		}
		t.Concerning(faults...).Check(fmt.Sprintf("%s: the smallest steps in %d readings on VP %d", what, s.Samples, s.VP), len(faults) == 0,
			"none below zero", fmt.Sprintf("TSC %d ticks, monotonic %v, boot time %v", step.TSC, step.Monotonic, step.Boottime))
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
