package clocks

import (
	"errors"
	"fmt"
	"slices"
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

var (
	lostTimer = harness.Critical("A sleep or a timeout on an idle VP does not end, so whatever waits for it hangs.")
	lateTimer = harness.Major("Sleeps and timeouts end late.")
	// A timer counts the TSC, so it is late by as much as the guest's clock has moved on without it.
	outrunTimer = harness.Minor("Under a clock source that counts the pause when the TSC does not, the next timer of an idle VP is late.")
)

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
	// lost is the harm if a timer does not fire.
	lost harness.Harm
}

// arm sets a timer on each vCPU. The boundary is to come once the timers have run for elapse.
func arm(vm *rig.VM, elapse time.Duration) armed {
	t := vm.T
	elapse += t.Patience(25 * time.Millisecond) // for the vCPUs to go idle
	a := armed{vm: vm, delay: elapse + t.Patience(750*time.Millisecond), logged: guestlog.KernelEnd(vm), lost: lostTimer}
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

// restore makes a clone under each policy. With aged, it first waits as age says.
func (a armed) restore(what string, snapshot *rig.Snapshot, policies []adapter.ClockPolicy, aged bool) (round []watched) {
	for _, policy := range policies {
		if aged {
			a.age(policy)
		}
		w := watched{armed: a, what: what + " under " + policy.Name, policy: policy}
		w.started = around(func() { w.vm = snapshot.Restore(under(policy)) })
		round = append(round, w)
	}
	return round
}

func (a armed) resume(what string, policy adapter.ClockPolicy) watched {
	w := watched{armed: a, what: what + " under " + policy.Name, policy: policy.InPause(), written: len(a.vm.Console())}
	w.started = around(a.vm.Resume)
	return w
}

// watched is a guest that runs again, and has not been spoken to since: any interrupt might rearm a timer
// that was lost.
type watched struct {
	armed
	what    string
	policy  adapter.ClockPolicy
	started bracket
	// written is the length of the console at the boundary.
	written int
}

// checkAll has the guests wait side by side, and speaks to none while another's timers are due.
func checkAll(round []watched) {
	for _, w := range round {
		w.await()
	}
	for _, w := range round {
		w.check()
	}
}

// marked says whether the guest has said that its timers have fired.
func (w watched) marked() bool { return strings.Contains(w.vm.Console()[w.written:], probe.TimersMark) }

// await returns once the timers have fired, or are two bounds late.
func (w watched) await() {
	t := w.vm.T
	left := w.delay - between(w.set, w.stopped).least
	overdue := w.started.last.Add(left + 2*rig.Timer.In(t.Platform))
	for time.Now().Before(overdue) && !w.marked() {
		rig.Sleep(t, t.Patience(25*time.Millisecond))
	}
}

func (w watched) check() {
	t, fired := w.vm.T, w.requireFired()
	// A deadline that the guest's clock passed in the pause is due when the guest resumes. The clock is read, and
	// the policy not believed, because a clock that steps wrongly breaks CLK-1 and no timer.
	now := read(w.vm)
	excused := max(now.Monotonic-between(w.started, now.host).least-w.deadline, 0)
	var worst time.Duration
	var late []int
	for _, timer := range fired {
		if worst = max(worst, timer.Late-excused); timer.Late-excused > rig.Timer.In(t.Platform) {
			late = append(late, timer.VP)
		}
	}
	which, harm := "any VP", lateTimer
	if len(late) > 0 {
		which = fmt.Sprint("VPs ", slices.Sorted(slices.Values(late)))
		if w.policy.Counts(rig.Ask(w.vm, probe.UseClockSource, "").Current) && !w.policy.Counts("tsc") {
			harm = outrunTimer
		}
	}
	t.Risking(harm).Concerning(w.what+": the lateness on VP N").Within(w.what+": the greatest lateness on "+which, rig.Timer, worst, w.started.first)
	witness{w.what, w.vm, w.logged}.check()
}

// requireFired returns the timers, and ends the case unless all have fired.
func (w watched) requireFired() []probe.TimerResult {
	t, all := w.vm.T, rig.FirstVPs(timerGuest.VPs)
	judge := func(held bool, observed string) {
		t.Must(t.Risking(w.lost).Check(w.what+": the VPs whose timer fired", held, fmt.Sprint("VPs ", all), observed))
	}
	// A guest without timers takes interrupts, and goes on until something in it sleeps.
	const silent = "not all: the guest takes interrupts, but has not said that its timers fired, and then goes silent"
	if _, err := rig.TryAsk(w.vm, probe.Connections, rig.None); err != nil {
		if !w.marked() {
			if acceptsConnections(w.vm) {
				judge(false, silent)
			}
			w.vm.Stake("CLK-5", w.lost)
		}
		w.vm.Silentf("%s: %v", w.vm.Name, err)
	}
	fired, err := rig.TryAsk(w.vm, probe.AwaitTimers, rig.Timer.Timeout(t))
	switch {
	case errors.Is(err, probe.ErrFailed):
		t.Brokenf("%s: %v", w.vm.Name, err)
	case err != nil && !w.marked():
		judge(false, silent)
	case err != nil:
		w.vm.Silentf("%s: %v", w.vm.Name, err)
	}
	missing := slices.DeleteFunc(slices.Clone(all), func(vp int) bool {
		return slices.ContainsFunc(fired, func(timer probe.TimerResult) bool { return timer.VP == vp })
	})
	if len(missing) == 0 {
		judge(true, fmt.Sprint("VPs ", all))
		return fired
	}
	observed := fmt.Sprintf("not on VPs %v", missing)
	if now, err := rig.TryAsk(w.vm, probe.ReadClocks, rig.None); err == nil {
		// A timer whose clock was set back is not yet due.
		if now.Monotonic < w.deadline {
			t.For("CLK-1").Failf("%s: the timers should be long due, but the guest's clock is still %v short of their deadline", w.what, round(w.deadline-now.Monotonic))
		}
		observed += fmt.Sprintf(", although the guest's clock is %v past the deadline", round(now.Monotonic-w.deadline))
		requireRunning(w.vm, missing)
	}
	judge(false, observed)
	return nil
}

// acceptsConnections says whether the guest's kernel takes a vsock connection, for which it needs no timer.
func acceptsConnections(vm *rig.VM) bool {
	if vm.T.Description.Transport != adapter.Vsock {
		return false
	}
	ctx, cancel := vm.T.WithTimeout(vm.T.Patience(2 * time.Second))
	defer cancel()
	client, err := vm.NewProbe(ctx)
	if err == nil {
		client.Close()
	}
	return err == nil
}

// requireRunning tells a lost timer from a vCPU that does not run at all, which fails LIFE-5.
// Each vCPU only answers the kernel's interrupt, because a thread there might itself wait for the lost timer.
func requireRunning(vm *rig.VM, vps []int) {
	for _, vp := range vps {
		rig.Ask(vm, probe.Interrupt, vp)
	}
}

func timers(t *harness.T) {
	policies := t.Description.ClockPolicies
	// A timer that starts again at its full length is then two bounds late.
	elapse := 2 * rig.Timer.In(t.Platform)
	restore := func(what string, pending armed, policies []adapter.ClockPolicy) []watched {
		pending.pause()
		round := pending.restore(what, captureQuietly(pending.vm), policies, true)
		checkAll(round)
		return round
	}
	clones := restore("a restore", arm(rig.Boot(t, timerGuest), elapse), policies)

	var pending []armed
	for _, clone := range clones {
		pending = append(pending, arm(clone.vm, elapse))
	}
	for i := range pending {
		pending[i].pause()
	}
	var resumed []watched
	for i, a := range pending {
		a.age(policies[i].InPause())
		resumed = append(resumed, a.resume("a pause", policies[i]))
	}
	checkAll(resumed)

	if rig.CapturesClones(t) {
		restore("a clone of a clone", arm(clones[0].vm, 0), policies[:1])
	}
}

// fallDue returns a paused guest whose deadlines have passed since its vCPUs stopped. A hypervisor's time may run on in a pause.
func fallDue(what string, vm *rig.VM) armed {
	t, a := vm.T, arm(vm, 0)
	a.pause()
	due := bracket{a.set.first.Add(a.delay), a.set.last.Add(a.delay)}
	rig.Sleep(t, time.Until(due.last.Add(rig.ClockStep.In(t.Platform))))
	t.Notef("Before %s, the deadlines passed at least %v after the VPs had stopped, and %v before the VMM went on.",
		what, round(between(a.stopped, due).least), round(time.Since(due.last)))
	return a
}

// timersDue has a timer fall due after its vCPU has stopped: before the save, before a resume, and in the stopping itself.
func timersDue(t *harness.T) {
	policy := t.Description.ClockPolicies[0]
	due := fallDue("the capture", rig.Boot(t, timerGuest))
	clones := due.restore("a restore", captureQuietly(due.vm), []adapter.ClockPolicy{policy}, false)
	checkAll(clones)
	vm := clones[0].vm
	checkAll([]watched{fallDue("the resume", vm).resume("a pause", policy)})

	// Nothing outside a VMM can time its stopping, so these pauses only give a deadline many chances to pass there.
	const pauses = 24
	vm.Stake("CLK-5", lostTimer)
	check := func(what string, sleep time.Duration) {
		stuck := rig.Ask(vm, probe.StuckTickers, 2*sleep+2*rig.Timer.Timeout(t))
		requireRunning(vm, stuck)
		t.Must(harness.None(t.Risking(lostTimer), what+": VPs whose sleep never ends", stuck))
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
}
