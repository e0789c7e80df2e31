// Package clocks has the cases for time across a pause or a restore.
package clocks

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Cases lists the group's cases.
var Cases = []harness.Case{
	{
		ID: "clk/restore-step", Title: "Across a restore each clock steps as its policy says, under each clock source",
		Requirements: []string{"CLK-1"}, Run: restoreStep,
	},
	{
		ID: "clk/pause-step", Title: "Across a plain pause each clock steps as its policy says, under each clock source",
		Requirements: []string{"CLK-1"}, Run: pauseStep,
	},
	{
		ID: "clk/never-backwards", Title: "No clock goes back between two readings that have the boundary between them",
		Requirements: []string{"CLK-2"}, Run: neverBackwards,
	},
	{
		ID: "clk/negative-pause", Title: "A snapshot from the future never sets a clock back",
		Requirements: []string{"CLK-2"}, Needs: []adapter.Capability{adapter.AlterSnapshot}, Run: negativePause,
	},
	{
		ID: "clk/across-vps", Title: "A reading on one VP is never behind an earlier one on another",
		Requirements: []string{"CLK-3"}, Run: acrossVPs,
	},
	{
		ID: "clk/read-back", Title: "A TSC that the hypervisor did not take stops any VP from starting",
		Requirements: []string{"CLK-4"}, Needs: []adapter.Capability{adapter.SkewClock}, Run: readBack,
	},
	{
		ID: "clk/timers", Title: "Timers on idle VPs fire on time after a restore and after a pause",
		Requirements: []string{"CLK-5"}, Run: timers,
	},
	{
		ID: "clk/wall-clock", Title: "A clone's wall clock is the host's",
		Requirements: []string{"CLK-6"}, Needs: []adapter.Capability{adapter.Repair}, Run: wallClock,
	},
}

// anySource offers the TSC as a clock source even on a host that does not call it invariant.
var anySource = rig.Guest{VPs: 2, Cmdline: "tsc=reliable"}

// sources is what that guest offers, and the rate of its TSC.
type sources struct {
	probe.ClockSources
	tscRate float64
}

func sourcesTemplate(t *harness.T) (*rig.Snapshot, sources) {
	return rig.TemplateWith(t, "sources", anySource, func(source *rig.VM) (rig.Capture, sources) {
		offered := sources{rig.Ask(source, probe.UseClockSource, ""), rig.Ask(source, probe.TSCRate, rig.None)}
		if len(offered.Available) == 0 || offered.tscRate <= 0 {
			t.Brokenf("the guest shows no clock source, or no running TSC: %+v", offered)
		}
		return rig.Capture{}, offered
	})
}

func useSource(vm *rig.VM, name string) {
	if now := rig.Ask(vm, probe.UseClockSource, name); now.Current != name {
		vm.T.Failf("%s no longer takes the clock source %s, and has %v", vm.Name, name, now.Available)
	}
}

func under(policy adapter.ClockPolicy) rig.RestoreRequest {
	return rig.RestoreRequest{ClockPolicy: policy.Name}
}

func checkSampled(what string, vm *rig.VM) {
	t := vm.T
	sampled, err := rig.TryAsk(vm, probe.StopSamplers, rig.None)
	t.Must(t.Check(what+": every VP reports its readings", err == nil && len(sampled) == anySource.VPs, anySource.VPs, rig.CountOrError(len(sampled), err)))
	for _, s := range sampled {
		step := s.Smallest
		t.Check(fmt.Sprintf("%s: the smallest steps in %d readings on VP %d", what, s.Samples, s.VP),
			s.Samples > 0 && step.TSC >= 0 && step.Monotonic >= 0 && step.Boottime >= 0,
			"none below zero", fmt.Sprintf("TSC %d ticks, monotonic %v, boot time %v", step.TSC, step.Monotonic, step.Boottime))
	}
}

func neverBackwards(t *harness.T) {
	// A booted source, so that the boundary under test is the first that its clocks have seen.
	source := rig.Boot(t, anySource)
	offered := rig.Ask(source, probe.UseClockSource, "")
	before := source.Before()
	for i, name := range offered.Available {
		useSource(source, name)
		rig.Ask(source, probe.StartSamplers, rig.None)
		snapshot := source.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &before})
		for _, policy := range t.Description.ClockPolicies {
			source.Destroy()
			source = snapshot.Restore(under(policy))
			what := fmt.Sprintf("%s, %s, a restore", name, policy.Name)
			checkSampled(what, source)
			if i == 0 {
				rig.Ask(source, probe.StartSamplers, rig.None)
				source.Pause()
				source.Resume()
				checkSampled(strings.Replace(what, "a restore", "a pause", 1), source)
			}
		}
	}
}

func negativePause(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	baseline := template.Baseline()
	future := template.Altered(adapter.AlterFromFuture)
	for _, policy := range t.Description.ClockPolicies {
		if len(policy.Advances) > 0 {
			future.CheckRefused(baseline, "under "+policy.Name, under(policy), adapter.CauseClock)
		} else {
			future.CheckRestores("under "+policy.Name, under(policy)).Destroy()
		}
	}
}

func acrossVPs(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	var blind time.Duration
	check := func(what string, vm *rig.VM, rate float64, vps int) {
		const rounds = 20
		handoffs := rig.Ask(vm, probe.PassClocks, rounds)
		t.Must(harness.Equal(t, what+": ordered pairs of VPs", vps*(vps-1), len(handoffs)))
		worst := probe.Handoff{TSC: math.MaxInt64}
		behind := time.Duration(math.MaxInt64)
		for _, h := range handoffs {
			if h.TSC < worst.TSC {
				worst = h
			}
			behind, blind = min(behind, h.Monotonic), max(blind, ticks(h.TSC, rate))
		}
		t.Check(what+": the smallest step of the TSC from one VP to another", worst.TSC >= 0, "not below zero",
			fmt.Sprintf("%v, from VP %d to VP %d", ticks(worst.TSC, rate), worst.From, worst.To))
		t.Check(what+": the smallest step of the monotonic clock", behind >= 0, "not below zero", behind)
	}
	for _, policy := range t.Description.ClockPolicies {
		clone := template.Restore(under(policy))
		rate := rig.Ask(clone, probe.TSCRate, rig.None)
		// First alone: Linux may correct a skew that it finds when it starts a VP.
		check(policy.Name, clone, rate, rig.Plain.Online)
		if t.Description.Has(adapter.VPTarget) {
			clone.Destroy()
			request := under(policy)
			request.VPs = new(rig.Plain.VPs)
			clone = template.Restore(request)
		} else {
			for vp := rig.Plain.Online; vp < rig.Plain.VPs; vp++ {
				rig.Ask(clone, probe.SetOnline, probe.Hotplug{VP: vp, Online: true})
			}
		}
		check(policy.Name+", with all VPs", clone, rate, rig.Plain.VPs)
		clone.Pause()
		clone.Resume()
		check(policy.Name+", after a pause", clone, rate, rig.Plain.VPs)
		clone.Destroy()
	}
	t.Notef("The smallest skew that this host could detect between any two VPs is %v.", blind.Round(time.Nanosecond))
}

func ticks(count int64, rate float64) time.Duration {
	return time.Duration(float64(count) / rate * float64(time.Second))
}

func readBack(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	baseline := template.Baseline()
	for vp := range rig.Plain.VPs {
		template.CheckRefused(baseline, fmt.Sprint("a wrong TSC on VP ", vp), rig.Controlled(adapter.Controls{SkewVP: &vp}), adapter.CauseClock)
	}
	clone := template.Clone()
	clone.Pause()
	const what = "a wrong TSC in a resume"
	clone.CheckFailed(what, rig.Failure(t, t.Target.Resume(t.Context(), clone.With(adapter.Controls{SkewVP: new(1)}))), adapter.CauseClock)
	harness.Equal(t, what+": VPs run", 0, clone.Status().VPRuns)
	clone.Resume()
	clone.CheckWorking("a second resume")
}

func wallClock(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	for _, policy := range t.Description.ClockPolicies {
		clone := template.Restore(under(policy))
		clone.CheckWallClock(policy.Name)
		clone.Destroy()
	}
}
