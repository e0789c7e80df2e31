package clocks

import (
	"strconv"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/suites/internal/guestlog"
	"github.com/clonecheck/clonecheck/suites/rig"
)

var kernelComplaint = lazy.Regexp(`(?i)\bstall|lockup|unstable|blocked for more than|skew is too large`)

// witnessGuest runs Linux's clock source watchdog, which timerGuest must do without. Linux would turn it off
// on a CPU that has both an invariant TSC and TSC_ADJUST.
var witnessGuest = rig.Guest{VPs: 4, Cmdline: "clearcpuid=tsc_adjust"}

// witness is a guest whose kernel must find nothing wrong with a boundary.
type witness struct {
	what string
	vm   *rig.VM
	// logged is the end of the kernel's log before the boundary.
	logged int
}

func (w witness) check() {
	var complaints []complaint
	for _, line := range guestlog.Kernel(w.vm, w.logged) {
		switch word := strings.ToLower(kernelComplaint().FindString(line)); word {
		case "":
		case "unstable", "skew is too large":
			// Linux says so once in a guest's life, so chance decides at which boundary.
			complaints = append(complaints, complaint{line, "the kernel finds a clock source unstable"})
		default:
			complaints = append(complaints, complaint{line, w.what + ": the kernel logs " + strconv.Quote(word)})
		}
	}
	harness.None(w.vm.T, w.what+": complaints in the kernel's log", complaints)
}

// complaint is a line of the kernel's log. Its subject leaves out the CPU, the process and the times.
type complaint struct{ line, subject string }

func (c complaint) String() string { return c.line }

// Subject implements harness.Subjecter.
func (c complaint) Subject() string { return c.subject }

// stable takes a guest across a restore and a pause under each policy, and then into a clone of a clone.
func stable(t *harness.T) {
	policies := t.Description.ClockPolicies
	name := func(boundary string, policy adapter.ClockPolicy) string {
		return boundary + " under " + policy.Name
	}
	restore := func(what string, source *rig.VM, policies []adapter.ClockPolicy) (round []witness) {
		logged := guestlog.KernelEnd(source)
		snapshot := captureQuietly(source)
		for _, policy := range policies {
			round = append(round, witness{name(what, policy), snapshot.Restore(under(policy)), logged})
		}
		return round
	}
	checkAll := func(round []witness) {
		// The watchdog compares the clocks twice a second.
		rig.Sleep(t, 750*time.Millisecond+t.Patience(125*time.Millisecond))
		for _, w := range round {
			w.check()
		}
	}

	clones := restore("a restore", rig.Boot(t, witnessGuest), policies)
	checkAll(clones)

	var paused []witness
	for i, clone := range clones {
		paused = append(paused, witness{name("a pause", policies[i]), clone.vm, guestlog.KernelEnd(clone.vm)})
		clone.vm.Pause()
	}
	rig.Sleep(t, 250*time.Millisecond) // far more than the skew that the watchdog allows
	for _, w := range paused {
		w.vm.Resume()
	}
	checkAll(paused)

	if rig.CapturesClones(t) {
		checkAll(restore("a clone of a clone", clones[0].vm, policies[:1]))
	}
}

// longPause keeps busy guests stopped for longer than their lockup detector allows. Linux excuses an idle vCPU.
func longPause(t *harness.T) {
	template, policies := rig.Template(t, rig.Plain), t.Description.ClockPolicies
	// No running vCPU must wait that long for the host.
	limit := (t.Patience(time.Second) + time.Second).Truncate(2 * time.Second)
	stop := func(what string, policy adapter.ClockPolicy) witness {
		vm := template.Source(under(policy))
		if !rig.Ask(vm, probe.WatchLockups, limit) {
			t.Unprovenf("that a long pause trips no watchdog: the guest's kernel has no soft lockup detector")
		}
		w := witness{what, vm, guestlog.KernelEnd(vm)}
		rig.Ask(vm, probe.StartSamplers, rig.None)
		// The detector looks five times within its limit, and excuses a vCPU that has been idle since its last look.
		rig.Sleep(t, limit/4)
		vm.Pause()
		return w
	}
	// One guest runs at a time, so that none waits for another's vCPUs.
	check := func(w witness) {
		// The detector looks at once if the pause has made it overdue.
		rig.Sleep(t, t.Patience(50*time.Millisecond))
		rig.Ask(w.vm, probe.StopSamplers, rig.None)
		w.check()
		w.vm.Destroy()
	}

	var paused []witness
	for _, policy := range policies {
		paused = append(paused, stop("a long pause under "+policy.Name, policy))
	}
	source := stop("", policies[0])
	// The detector counts whole units of 1.07 s, and must be past its limit.
	over := time.Now().Add((limit + time.Second) * 11 / 10)
	snapshot := captureQuietly(source.vm)
	rig.Sleep(t, time.Until(over))
	for _, w := range paused {
		w.vm.Resume()
		check(w)
	}
	for _, policy := range policies {
		check(witness{"a late restore under " + policy.Name, snapshot.Restore(under(policy)), source.logged})
	}
}
