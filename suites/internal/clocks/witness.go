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

var (
	kernelComplaint = lazy.Regexp(`(?i)\bstall|lockup|blocked for more than`)
	falseAlarm      = harness.Major("The guest's kernel takes the pause for a lockup or a stall. One that is set to panic on those does.")
)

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
		if word := strings.ToLower(kernelComplaint().FindString(line)); word != "" {
			complaints = append(complaints, complaint{line, w.what + ": the kernel logs " + strconv.Quote(word)})
		}
	}
	harness.None(w.vm.T.Risking(falseAlarm), w.what+": complaints in the kernel's log", complaints)
}

// complaint is a line of the kernel's log. Its subject leaves out the CPU, the process and the times.
type complaint struct{ line, subject string }

func (c complaint) String() string { return c.line }

// Subject implements harness.Subjecter.
func (c complaint) Subject() string { return c.subject }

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
		// The detector's timer counts the TSC, which may have stood still. The vCPUs stay busy until its next look.
		rig.Sleep(t, limit/4)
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
