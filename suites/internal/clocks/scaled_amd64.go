package clocks

import (
	"fmt"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// faster is what adapter.AlterTSCRate does to a snapshot's rate.
const faster = 1.01

// span is two readings of a running guest.
type span struct{ from, to reading }

func (s span) host() interval { return between(s.from.host, s.to.host) }

// tellsRatesApart says whether no clock could both keep time and be off by the change of rate.
func (s span) tellsRatesApart() bool {
	host := s.host()
	return outside(time.Duration(float64(host.most+host.most/1000)/faster), host) > 0
}

// keepsRate says whether the TSC ran at a rate, in ticks per second, and gives the rate that it had.
func (s span) keepsRate(rate float64) (kept bool, observed float64) {
	count, host := s.to.TSC-s.from.TSC, s.host()
	return outside(ticks(count, rate), host) == 0, float64(count) / ((host.least + host.most) / 2).Seconds()
}

// measure reads the guest's clocks over as long a time as the host's brackets need.
func measure(vm *rig.VM) (s span) {
	s.from = read(vm)
	for wait := time.Second; wait <= 16*time.Second; wait *= 2 {
		rig.Sleep(vm.T, wait)
		if s.to = read(vm); s.tellsRatesApart() {
			return s
		}
	}
	vm.T.Brokenf("the host was too slow to tell the rates apart: a span of %v", s.host())
	return s
}

// scaledTSC restores a snapshot that names a faster TSC than this host's, as one from another host would.
func scaledTSC(t *harness.T) {
	template, offered := sourcesTemplate(t)
	source, paravirtual := sourceUnderKVMClock(template, offered)
	policy := t.Description.ClockPolicies[0]
	c := stop(source)
	snapshot := inject.Altered(captureQuietly(source), adapter.AlterTSCRate)
	var clone *rig.VM
	var failure *adapter.Error
	c.started = around(func() { clone, failure = snapshot.Attempt(under(policy)) })
	if failure != nil && failure.Cause == adapter.CauseCPU && failure.Refused {
		t.Unavailablef("the target does not scale the TSC on this host: %v", failure)
	}
	clone.AwaitReady()
	s, rate := measure(clone), offered.tscRate*faster

	c.after = s.from
	step, allowed, limit := ticks(c.after.TSC-c.before.TSC, rate), c.step(policy.Counts("tsc")), rig.ClockStep.In(t.Platform)
	// Before the boundary the TSC ran at the old rate.
	allowed.least = time.Duration(float64(allowed.least) / faster)
	t.Check("the step of the raw TSC", outside(step, allowed) <= limit,
		fmt.Sprintf("%v to %v, give or take %v", round(allowed.least), round(allowed.most), limit), round(step))
	s.checkRates(t, rate, paravirtual)
}

// sourceUnderKVMClock returns a source that uses kvm-clock, if it has that. A guest's kernel takes its TSC for the
// rate that it had at boot, and the paravirtual clock has its rate from the VMM.
func sourceUnderKVMClock(template *rig.Snapshot, offered sources) (source *rig.VM, paravirtual bool) {
	source = template.Source(rig.RestoreRequest{})
	if paravirtual = slices.Contains(offered.Available, "kvm-clock"); paravirtual {
		useSource(source, "kvm-clock")
	}
	return source, paravirtual
}

// checkRates takes the rate that the TSC must have, in ticks per second.
func (s span) checkRates(t *harness.T, rate float64, paravirtual bool) {
	kept, observed := s.keepsRate(rate)
	t.Check("the rate of the raw TSC", kept, fmt.Sprintf("the snapshot's %.0f kHz", rate/1000), fmt.Sprintf("%.0f kHz", observed/1000))
	if paravirtual {
		passed, host := s.to.Raw-s.from.Raw, s.host()
		t.Check("the time that passed on kvm-clock", outside(passed, host) == 0, fmt.Sprintf("%v to %v", round(host.least), round(host.most)), round(passed))
	}
}

// origin is what a second host needs to know of a snapshot's clocks.
type origin struct {
	TSCRate     float64
	Paravirtual bool
}

func leaveForOtherRate(t *harness.T) {
	template, offered := sourcesTemplate(t)
	source, paravirtual := sourceUnderKVMClock(template, offered)
	rig.Depart(source.Snapshot(rig.CaptureForTransfer(t)), func(clone *rig.VM) origin {
		// The rate is the guest's own measurement, and so must first hold here.
		if kept, observed := measure(clone).keepsRate(offered.tscRate); !kept {
			t.Brokenf("on the first host, the guest's TSC runs at %.0f kHz, and its kernel says %.0f kHz", observed/1000, offered.tscRate/1000)
		}
		return origin{offered.tscRate, paravirtual}
	})
}

// keepsRateOnArrival needs no control of the adapter's, since the host's TSC really is another.
func keepsRateOnArrival(t *harness.T) {
	snapshot, from := rig.Arrive[origin](t)
	if _, here := sourcesTemplate(t); here.tscRate < from.TSCRate*faster {
		t.Unavailablef("a guest's TSC runs at %.0f kHz on the first host, and at %.0f kHz on the second", from.TSCRate/1000, here.tscRate/1000)
	}
	// Without the repair, a failure is the VMM's own word, and a guest that dies of the move cannot pass for a refusal.
	clone, failure := snapshot.Staked("CLK-1", rig.Death).Attempt(rig.RestoreRequest{SkipRepair: true})
	if failure != nil && failure.Cause != adapter.CauseDeadline {
		// CPU-2 allows that.
		t.Unsupportedf(reports.LacksFeature, "the target does not restore on a host with another TSC rate: %v", failure)
	}
	clone.AwaitReady()
	measure(clone).checkRates(t, from.TSCRate, from.Paravirtual)
}
