package clocks

import (
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/rig"
)

// armed is a paused guest with a timer on each VP.
type armed struct {
	// set is around the arming, and delay is from there to the deadline.
	set     bracket
	delay   time.Duration
	stopped bracket
	logged  int
	source  string
}

func arm(vm *rig.VM) armed {
	t := vm.T
	a := armed{delay: t.Patience(750 * time.Millisecond), source: rig.Ask(vm, probe.UseClockSource, "").Current}
	a.logged = logLength(vm)
	a.set = around(func() { rig.Ask(vm, probe.ArmTimers, a.delay) })
	vm.Disconnect()
	rig.Sleep(t, t.Patience(25*time.Millisecond)) // for the VPs to go idle
	a.stopped = around(vm.Pause)
	if took := between(a.set, a.stopped).most; took >= a.delay {
		t.Brokenf("the host took %v to pause the guest, so its timers were not pending at the boundary", took)
	}
	return a
}

// watched is a guest that runs again, and has not been spoken to since: any interrupt might rearm a timer
// that was lost.
type watched struct {
	armed
	what    string
	vm      *rig.VM
	policy  adapter.ClockPolicy
	started bracket
}

func (w watched) check() {
	t := w.vm.T
	bound := rig.Timer.In(t.Environment)
	// A deadline that passed during a pause which the clock counts is due when the guest resumes.
	var excused time.Duration
	if w.policy.Counts(w.source) {
		excused = max(between(w.set, w.started).most-w.delay, 0)
	}
	rig.Sleep(t, time.Until(w.started.last.Add(w.delay+2*bound)))
	fired, err := rig.TryAsk(w.vm, probe.AwaitTimers, bound)
	t.Must(t.Check(w.what+": VPs whose timer fired", len(fired) == timerGuest.VPs, timerGuest.VPs, rig.CountOrError(len(fired), err)))
	for _, timer := range fired {
		t.Within(fmt.Sprintf("%s: the lateness on VP %d", w.what, timer.VP), rig.Timer, max(timer.Late-excused, 0), w.started.first)
	}
	witness{w.what, w.vm, w.logged}.check()
}

// timerGuest keeps all other work on VP 0. Work that woke another VP would rearm that VP's timer, and so hide
// its loss. The clock source watchdog is such work: it visits each VP in turn, isolated or not.
var timerGuest = rig.Guest{VPs: 4, Cmdline: "isolcpus=1-3 tsc=nowatchdog"}

// cohort is the guests that cross one kind of boundary. They wait side by side, and the witnesses cross
// first, so that no other work is started while a timer is due.
type cohort struct {
	witnesses []witness
	timed     []watched
}

func (c *cohort) addWitness(what string, vm *rig.VM, logged int) {
	c.witnesses = append(c.witnesses, witness{what + ", with the clock source watchdog", vm, logged})
}

// restoreWitnesses captures a witness, which ends it, and restores it under each policy.
func (c *cohort) restoreWitnesses(what string, source *rig.VM, policies []adapter.ClockPolicy) {
	logged := logLength(source)
	snapshot := source.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &rig.Before{}})
	for _, policy := range policies {
		c.addWitness(what+" under "+policy.Name, snapshot.Restore(under(policy)), logged)
	}
}

// restoreTimed does the same to a guest with timers.
func (c *cohort) restoreTimed(what string, source *rig.VM, policies []adapter.ClockPolicy) {
	pending := arm(source)
	// No handshake: its traffic would wake the VPs.
	snapshot := source.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &rig.Before{}})
	for _, policy := range policies {
		w := watched{armed: pending, what: what + " under " + policy.Name, policy: policy}
		w.started = around(func() { w.vm = snapshot.Restore(under(policy)) })
		c.timed = append(c.timed, w)
	}
}

// pause takes the same guests across a plain pause.
func (c *cohort) pause() *cohort {
	var next cohort
	for i, w := range c.witnesses {
		next.addWitness("a pause under "+c.timed[i].policy.Name, w.vm, logLength(w.vm))
		w.vm.Pause()
	}
	for _, w := range c.timed {
		next.timed = append(next.timed, watched{armed: arm(w.vm), what: "a pause under " + w.policy.Name, vm: w.vm, policy: w.policy})
	}
	for _, w := range next.witnesses {
		w.vm.Resume()
	}
	for i, w := range next.timed {
		next.timed[i].started = around(w.vm.Resume)
	}
	return &next
}

func (c *cohort) check() {
	last := c.timed[len(c.timed)-1]
	rig.Sleep(last.vm.T, time.Until(last.started.last.Add(last.delay)))
	for _, w := range c.timed {
		w.check()
	}
	// By now the watchdog, which runs twice a second, has compared the clocks across the boundary.
	for _, w := range c.witnesses {
		w.check()
	}
}

func timers(t *harness.T) {
	policies := t.Description.ClockPolicies
	witnessSource, timerSource := rig.Boot(t, witnessGuest), rig.Boot(t, timerGuest)

	var clones cohort
	clones.restoreWitnesses("a restore", witnessSource, policies)
	clones.restoreTimed("a restore", timerSource, policies)
	clones.check()

	clones.pause().check()

	var children cohort
	children.restoreWitnesses("a clone of a clone", clones.witnesses[0].vm, policies[:1])
	children.restoreTimed("a clone of a clone", clones.timed[0].vm, policies[:1])
	children.check()
}
