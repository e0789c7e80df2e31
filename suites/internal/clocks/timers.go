package clocks

import (
	"fmt"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/guestlog"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// timerGuest keeps all other work on vCPU 0. Work that woke another vCPU would rearm that vCPU's timer, and so hide
// its loss. The clock source watchdog and the lockup detector are such work, even on an isolated vCPU.
var timerGuest = rig.Guest{VPs: 4, Cmdline: "isolcpus=1-3 tsc=nowatchdog nowatchdog"}

// armed is a guest with a timer on each vCPU.
type armed struct {
	vm *rig.VM
	// set is around the arming, delay is from there to the deadline, and deadline is on the guest's clock.
	set             bracket
	delay, deadline time.Duration
	// pauseAt is when the guest is to be paused, and stopped is around that.
	pauseAt time.Time
	stopped bracket
	logged  int
}

// arm sets a timer on each vCPU. The boundary is to come once the timers have run for elapse.
func arm(vm *rig.VM, elapse time.Duration) armed {
	t := vm.T
	elapse += t.Patience(25 * time.Millisecond) // for the vCPUs to go idle
	a := armed{vm: vm, delay: elapse + t.Patience(750*time.Millisecond), logged: guestlog.KernelEnd(vm)}
	a.set = around(func() { a.deadline = rig.Ask(vm, probe.ArmTimers, a.delay) })
	a.pauseAt = a.set.last.Add(elapse)
	vm.Disconnect()
	return a
}

func (a *armed) pause() {
	t := a.vm.T
	rig.Sleep(t, time.Until(a.pauseAt))
	a.stopped = around(a.vm.Pause)
	if took := between(a.set, a.stopped).most; took >= a.delay {
		t.Brokenf("the host took %v to pause the guest, so its timers were not pending at the boundary", took)
	}
}

// age prolongs the pause under a policy that counts it. A timer that keeps the time it had left is late by the
// length of the pause, so that must be well past the bound.
func (a armed) age(policy adapter.ClockPolicy) {
	if t := a.vm.T; len(policy.Advances) > 0 {
		rig.Sleep(t, time.Until(a.stopped.last.Add(2*rig.Timer.In(t.Platform))))
	}
}

// watched is a guest that runs again, and has not been spoken to since: any interrupt might rearm a timer
// that was lost.
type watched struct {
	armed
	what    string
	started bracket
	// written is the length of the console at the boundary.
	written int
}

// await returns once the guest says that its timers have fired, or they are two bounds late.
func (w watched) await() {
	t := w.vm.T
	left := w.delay - between(w.set, w.stopped).least
	overdue := w.started.last.Add(left + 2*rig.Timer.In(t.Platform))
	for time.Now().Before(overdue) && !strings.Contains(w.vm.Console()[w.written:], probe.TimersMark) {
		rig.Sleep(t, t.Patience(25*time.Millisecond))
	}
}

func (w watched) check() {
	t := w.vm.T
	fired := rig.Ask(w.vm, probe.AwaitTimers, rig.Timer.Timeout(t))
	if len(fired) != timerGuest.VPs {
		requireEachVPRuns(w.vm)
		// A timer whose clock was set back is not yet due.
		if short := w.deadline - read(w.vm).Monotonic; short > 0 {
			t.For("CLK-1").Failf("%s: the timers should be long due, but the guest's clock is still %v short of their deadline", w.what, short.Round(time.Millisecond))
		}
	}
	t.Must(harness.Equal(t, w.what+": the VPs whose timer fired", timerGuest.VPs, len(fired)))
	// A deadline that the guest's clock passed in the pause is due when the guest resumes. The clock is read, and
	// the policy not believed, because a clock that steps wrongly breaks CLK-1 and no timer.
	now := read(w.vm)
	excused := max(now.Monotonic-between(w.started, now.host).least-w.deadline, 0)
	for _, timer := range fired {
		t.Within(fmt.Sprintf("%s: the lateness on VP %d", w.what, timer.VP), rig.Timer, max(timer.Late-excused, 0), w.started.first)
	}
	witness{w.what, w.vm, w.logged}.check()
}

// requireEachVPRuns tells a lost timer from a vCPU that does not run at all, which fails LIFE-5.
// Each vCPU only answers the kernel's interrupt, because a thread there might itself wait for the lost timer.
func requireEachVPRuns(vm *rig.VM) {
	for vp := range timerGuest.VPs {
		rig.Ask(vm, probe.Interrupt, vp)
	}
}

func timers(t *harness.T) {
	policies := t.Description.ClockPolicies
	// A timer that starts again at its full length is then two bounds late.
	elapse := 2 * rig.Timer.In(t.Platform)
	restore := func(what string, pending armed, policies []adapter.ClockPolicy) (round []watched) {
		pending.pause()
		snapshot := captureQuietly(pending.vm)
		for _, policy := range policies {
			w := watched{armed: pending, what: what + " under " + policy.Name}
			pending.age(policy)
			w.started = around(func() { w.vm = snapshot.Restore(under(policy)) })
			round = append(round, w)
		}
		return round
	}
	// Each round's guests wait side by side, and none is spoken to while another's timers are due.
	checkAll := func(round []watched) {
		for _, w := range round {
			w.await()
		}
		for _, w := range round {
			w.check()
		}
	}

	clones := restore("a restore", arm(rig.Boot(t, timerGuest), elapse), policies)
	checkAll(clones)

	paused := make([]watched, len(clones))
	for i, clone := range clones {
		paused[i] = watched{armed: arm(clone.vm, elapse), what: "a pause under " + policies[i].Name}
	}
	for i := range paused {
		paused[i].pause()
	}
	for i := range paused {
		w := &paused[i]
		w.age(policies[i])
		w.written = len(w.vm.Console())
		w.started = around(w.vm.Resume)
	}
	checkAll(paused)

	if rig.CapturesClones(t) {
		checkAll(restore("a clone of a clone", arm(clones[0].vm, 0), policies[:1]))
	}
}

// timersDue has a timer fall due after its vCPU has stopped: while the other vCPUs are being stopped, and then between
// the pause and the save. A hypervisor's time may run on in both.
func timersDue(t *harness.T) {
	const pauses, restores = 24, 2
	vm := rig.Template(t, timerGuest).Source(rig.RestoreRequest{SkipRepair: true})
	check := func(what string, sleep time.Duration) {
		stuck := rig.Ask(vm, probe.StuckTickers, 2*sleep+2*rig.Timer.Timeout(t))
		if len(stuck) > 0 {
			requireEachVPRuns(vm)
		}
		t.Must(harness.None(t, what+": VPs whose sleep never ends", stuck))
	}
	for pause := range pauses {
		// A sleep must be about as short as the stopping, yet leave its vCPU idle. Hosts differ, so it varies.
		sleep := t.Patience(time.Millisecond) >> (pause % 4)
		rig.Ask(vm, probe.StartTickers, sleep)
		check(fmt.Sprint("before pause ", pause+1), sleep)
		vm.Pause()
		vm.Resume()
		check(fmt.Sprint("pause ", pause+1), sleep)
	}

	// A vCPU that is awake at the boundary arms a new timer by itself, so these sleeps are long.
	sleep := t.Patience(50 * time.Millisecond)
	rig.Ask(vm, probe.StartTickers, sleep)
	check("before the snapshots", sleep)
	for restore := range restores {
		rig.Sleep(t, sleep/4) // for the vCPUs to go idle
		vm.Pause()
		rig.Sleep(t, sleep)
		vm = captureQuietly(vm).Raw()
		if check(fmt.Sprint("restore ", restore+1), sleep); !rig.CapturesClones(t) {
			return
		}
	}
}
