package clocks

import (
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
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

func timers(t *harness.T) {
	// One kind of guest after the other, so that the witnesses' work cannot make a timer late.
	checkWitnesses(t)
	checkTimers(t)
}

func checkTimers(t *harness.T) {
	policies := t.Description.ClockPolicies
	restore := func(what string, source *rig.VM, policies []adapter.ClockPolicy) (round []watched) {
		pending := arm(source)
		snapshot := captureQuietly(source)
		for _, policy := range policies {
			w := watched{armed: pending, what: what + " under " + policy.Name, policy: policy}
			w.started = around(func() { w.vm = snapshot.Restore(under(policy)) })
			round = append(round, w)
		}
		return round
	}
	// Each round's guests wait side by side, and no other work is started while their timers are due.
	checkAll := func(round []watched) {
		last := round[len(round)-1]
		rig.Sleep(t, time.Until(last.started.last.Add(last.delay)))
		for _, w := range round {
			w.check()
		}
	}

	clones := restore("a restore", rig.Boot(t, timerGuest), policies)
	checkAll(clones)

	var paused []watched
	for _, clone := range clones {
		paused = append(paused, watched{armed: arm(clone.vm), what: "a pause under " + clone.policy.Name, vm: clone.vm, policy: clone.policy})
	}
	for i := range paused {
		paused[i].started = around(paused[i].vm.Resume)
	}
	checkAll(paused)

	checkAll(restore("a clone of a clone", clones[0].vm, policies[:1]))
}

// captureQuietly ends the source with a snapshot that has no handshake, whose traffic would wake the VPs.
func captureQuietly(source *rig.VM) *rig.Snapshot {
	return source.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &rig.Before{}})
}
