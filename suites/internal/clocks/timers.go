package clocks

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/rig"
)

var kernelComplaint = regexp.MustCompile(`(?i)\bstall|lockup|unstable|blocked for more than|skew is too large`)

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
	a.logged = len(rig.Ask(vm, probe.KernelLog, rig.None))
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
	t.Must(t.Check(w.what+": VPs whose timer fired", len(fired) == timerGuest.VPs, timerGuest.VPs, fmt.Sprint(len(fired), " ", err)))
	for _, timer := range fired {
		t.Within(fmt.Sprintf("%s: the lateness on VP %d", w.what, timer.VP), rig.Timer, max(timer.Late-excused, 0), w.started.first)
	}
	log := rig.Ask(w.vm, probe.KernelLog, rig.None)
	complaints := slices.DeleteFunc(log[min(w.logged, len(log)):], func(line string) bool { return !kernelComplaint.MatchString(line) })
	harness.Equal(t, w.what+": complaints in the kernel's log", "[]", fmt.Sprint(complaints))
}

// timerGuest keeps all other work on VP 0. A task that woke on another VP would rearm that VP's timer, and
// so hide its loss.
var timerGuest = rig.Guest{VPs: 4, Cmdline: "isolcpus=1-3"}

func timers(t *harness.T) {
	policies := t.Description.ClockPolicies
	source := rig.Boot(t, timerGuest)
	before := source.Before()
	// No handshake: its traffic would wake the VPs.
	capture := rig.Capture{Unprepared: true, Last: true, Before: &before}
	restore := func(what string, a armed, snapshot *rig.Snapshot, policy adapter.ClockPolicy) watched {
		w := watched{armed: a, what: what + " under " + policy.Name, policy: policy}
		w.started = around(func() { w.vm = snapshot.Restore(under(policy)) })
		return w
	}
	// Each round's guests wait side by side, and no other work is started while their timers are due.
	checkAll := func(round []watched) {
		last := round[len(round)-1]
		rig.Sleep(t, time.Until(last.started.last.Add(last.delay)))
		for _, w := range round {
			w.check()
		}
	}

	first := arm(source)
	snapshot := source.Snapshot(capture)
	var clones []watched
	for _, policy := range policies {
		clones = append(clones, restore("a restore", first, snapshot, policy))
	}
	checkAll(clones)

	var round []watched
	for _, clone := range clones {
		round = append(round, watched{armed: arm(clone.vm), what: "a pause under " + clone.policy.Name, vm: clone.vm, policy: clone.policy})
	}
	for i := range round {
		round[i].started = around(round[i].vm.Resume)
	}
	checkAll(round)

	child := clones[0].vm
	second := arm(child)
	restore("a clone of a clone", second, child.Snapshot(capture), policies[0]).check()
}
