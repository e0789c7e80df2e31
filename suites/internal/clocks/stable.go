package clocks

import (
	"fmt"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/suites/internal/guestlog"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Linux's clock source watchdog compares the TSC with another clock twice a second, and gives the TSC up if their steps
// differ. Whether it compares them across a boundary is chance: it skips an interval of over a second, and the one in
// which it learns of a pause. So the probe makes the same comparison across every boundary. See clocksource_watchdog in
// https://github.com/torvalds/linux/blob/v6.12/kernel/time/clocksource.c.

// watchdogGuest runs that watchdog. Linux would turn it off on a CPU that has both an invariant TSC and TSC_ADJUST.
var watchdogGuest = rig.Guest{VPs: 2, Cmdline: "clearcpuid=tsc_adjust"}

var (
	foundUnstable = lazy.Regexp(`(?i)clocksource.*unstable.*skew`)
	clocksApart   = harness.Minor("After a stop of under a second, a guest that runs the clock source watchdog gives up the TSC for a slower clock.")
)

// yardstick compares the TSC with the clock source that the watchdog checks it against.
type yardstick struct {
	source string
	// hasTSC says that the guest offered the TSC as a clock source before any boundary.
	hasTSC bool
	// from and to are two readings with no boundary between them, which give the TSC's rate.
	from, to probe.ClockPair
}

// takeYardstick switches a booted guest to that clock source, which is the best one that is not the TSC.
func takeYardstick(vm *rig.VM) (y yardstick) {
	offered := settledSources(vm).Available
	best := slices.IndexFunc(offered, func(name string) bool { return name != "tsc" })
	if best < 0 {
		vm.T.Unavailablef("the guest has only the clock sources %v, so nothing checks its TSC", offered)
	}
	y.source, y.hasTSC = offered[best], slices.Contains(offered, "tsc")
	startUnder(vm, y.source)
	y.from = rig.Ask(vm, probe.PairClocks, rig.None)
	rig.Sleep(vm.T, time.Second)
	y.to = rig.Ask(vm, probe.PairClocks, rig.None)
	return y
}

// lead returns by how much the TSC has stepped further than the other clock, and the most by which that can be off.
func (y yardstick) lead(before, after probe.ClockPair) (lead, doubt time.Duration) {
	baseline, step := float64(y.to.TSC-y.from.TSC), after.TSC-before.TSC
	rate := baseline / (y.to.Raw - y.from.Raw).Seconds()
	rateDoubt := float64(y.from.Doubt+y.to.Doubt) / baseline
	stepped := ticks(step, rate)
	return stepped - (after.Raw - before.Raw), ticks(before.Doubt+after.Doubt, rate) + time.Duration(float64(stepped.Abs())*rateDoubt)
}

// compared is a guest with a reading on each side of a boundary.
type compared struct {
	witness
	before, after probe.ClockPair
}

func (y yardstick) check(c compared) {
	t, limit := c.vm.T, rig.ClocksApart.In(c.vm.T.Platform)
	lead, doubt := y.lead(c.before, c.after)
	observed := fmt.Sprintf("%v, give or take %v", lead.Round(time.Microsecond), doubt.Round(time.Microsecond))
	log := guestlog.Kernel(c.vm, c.logged)
	complaint := slices.IndexFunc(log, foundUnstable().MatchString)
	apart := lead.Abs()-doubt > limit
	switch {
	case complaint >= 0:
		apart, observed = true, fmt.Sprintf("%s; the kernel logs %q", observed, log[complaint])
	case apart && !y.hasTSC:
		t.Notef("In %s the TSC's step less that of %s is %s. The guest gave up the TSC as it booted, so that does it no harm.", c.what, y.source, observed)
		t.Unprovenf("that a guest keeps the TSC as a clock source: this one does not offer it, and the TSC does not step with %s", y.source)
		return
	case !apart && lead.Abs()+doubt > limit:
		t.Unprovenf("that the TSC and %s step together in %s: the guest reads them too slowly to tell", y.source, c.what)
		return
	}
	// Linux gives the TSC up once in a guest's life, so one subject stands for every boundary.
	t.Risking(clocksApart).Concerning("the kernel finds a clock source unstable").Check(
		fmt.Sprintf("%s: the step of the TSC less that of %s", c.what, y.source), !apart, fmt.Sprintf("within %v (%s)", limit, rig.ClocksApart.Name), observed)
}

// stable takes a guest across a restore and a pause under each policy, and then into a clone of a clone.
func stable(t *harness.T) {
	policies, source := t.Description.ClockPolicies, rig.Boot(t, watchdogGuest)
	y := takeYardstick(source)
	begin := func(what string, vm *rig.VM) compared {
		return compared{witness: witness{what, vm, guestlog.KernelEnd(vm)}, before: rig.Ask(vm, probe.PairClocks, rig.None)}
	}
	restore := func(what string, source *rig.VM, policies []adapter.ClockPolicy) (round []compared) {
		c := begin("", source)
		snapshot := captureQuietly(source)
		for _, policy := range policies {
			c.what, c.vm = what+" under "+policy.Name, snapshot.Restore(under(policy))
			c.after = rig.Ask(c.vm, probe.PairClocks, rig.None)
			round = append(round, c)
		}
		return round
	}
	checkAll := func(round []compared) {
		rig.Sleep(t, 750*time.Millisecond+t.Patience(125*time.Millisecond)) // for the kernel's own comparison
		for _, c := range round {
			y.check(c)
			c.check()
		}
	}

	// A VMM that saves and loads the two clocks one after the other makes two errors, which may cancel out in one clone.
	clones := restore("a restore", source, slices.Concat(policies, policies[:1], policies[:1]))
	checkAll(clones)
	for _, extra := range clones[len(policies):] {
		extra.vm.Destroy()
	}

	var paused []compared
	for i, policy := range policies {
		c := begin("a pause under "+policy.Name, clones[i].vm)
		c.vm.Pause()
		rig.Sleep(t, 250*time.Millisecond)
		c.vm.Resume()
		c.after = rig.Ask(c.vm, probe.PairClocks, rig.None)
		paused = append(paused, c)
	}
	checkAll(paused)

	if rig.CapturesClones(t) {
		checkAll(restore("a clone of a clone", clones[0].vm, policies[:1]))
	}
}
