package lifecycle

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/internal/vps"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// pair is the smallest guest in which one vCPU can start without the other.
var pair = rig.Guest{VPs: 2}

// channels is what worked in a guest before any boundary, beside the probe's own channel.
type channels struct{ console, outgoing, agent bool }

// pairTemplate returns the snapshot that the group's cases share, and the channels that its guest had.
func pairTemplate(t *harness.T) (*rig.Snapshot, channels) {
	return rig.TemplateWith(t, "channels", pair, func(source *rig.VM) (rig.Capture, channels) {
		had := channels{console: consoleWorks(source), agent: t.Description.Has(adapter.Repair)}
		if t.Description.Transport == adapter.Vsock {
			defer listenForGuest(source, echoPort, echo).Close()
			had.outgoing = echoFailure(source) == nil
		}
		return rig.Capture{RunMarks: true}, had
	})
}

// stepTimeout is how long a guest is given for one small step. It is short, so that a silent guest costs little.
func stepTimeout(t *harness.T) time.Duration { return t.Patience(3 * time.Second) }

func consoleWorks(vm *rig.VM) bool {
	mark := fmt.Sprintf("[%d]", len(vm.Console()))
	rig.Ask(vm, probe.Print, mark)
	return rig.Eventually(vm.T, stepTimeout(vm.T), func() bool { return strings.Contains(vm.Console(), mark) })
}

// checkAlive checks that every online vCPU runs, and that each channel that the guest had answers. It ends the case if
// not. The guest has at least a pair of vCPUs.
func checkAlive(what string, vm *rig.VM, had channels) {
	t := vm.T
	check := func(step string, err error) {
		t.Must(t.Check(what+": "+step, err == nil, "success", cmp.Or[any](err, "success")))
	}
	vm.Disconnect()
	_, err := rig.TryAskFor(vm, stepTimeout(t), probe.Connections, rig.None)
	check("a new connection to the guest", err)
	worked, err := rig.TryAskFor(vm, stepTimeout(t), probe.Work, 1)
	t.Must(t.Check(what+": VPs that run work", err == nil && len(worked) >= pair.VPs, pair.VPs, cmp.Or[any](err, len(worked))))
	if had.console {
		t.Must(harness.Equal(t, what+": the guest's output reaches its console", true, consoleWorks(vm)))
	}
	if had.outgoing {
		defer listenForGuest(vm, echoPort, echo).Close()
		check("a new connection from the guest", echoFailure(vm))
	}
	if had.agent {
		checkAgentAnswers(what, vm)
	}
	t.Must(vm.CheckWorking(t.For(rig.Liveness), what))
}

// checkAgentAnswers has the agent freeze the workload and thaw it again.
func checkAgentAnswers(what string, vm *rig.VM) {
	t := vm.T
	checker := t.FromAdapter()
	failure := rig.Failure(t, t.Target.Prepare(t.Context(), vm.Request(stepTimeout(t))))
	if failure == nil {
		held := vm.Look().Frozen
		// A workload that was frozen is the guest's own evidence that the request arrived.
		if failure = rig.Failure(t, t.Target.Resume(t.Context(), vm.Request(stepTimeout(t)))); held && failure == nil {
			checker = t.Checker
		}
	}
	t.Must(checker.Check(what+": a prepare and a resume over the agent's channel", failure == nil, "success", rig.Describe(failure)))
}

// leaveConnectionsOpen leaves the guest waiting for the rest of a request, and on a connection of its own if it can
// open one. It returns a function to call after the boundary.
func leaveConnectionsOpen(vm *rig.VM, had channels) (crossed func()) {
	t := vm.T
	if had.outgoing {
		defer listenForGuest(vm, echoPort, echo).Close()
		rig.Ask(vm, probe.Stream, probe.HostStream{Port: echoPort, Idle: true})
	}
	vm.Disconnect()
	ctx, cancel := t.WithTimeout(stepTimeout(t))
	defer cancel()
	conn, err := adapter.DialGuest(ctx, t.Description.Transport, vm.Dir, probe.Port, adapter.ProbeSerialSocket)
	if err == nil {
		t.Cleanup(func() { conn.Close() })
		_, err = io.WriteString(conn, "\ncc1 00000000 {\"op\":")
	}
	if err != nil {
		vm.Silentf("%s takes no connection: %v", vm.Name, err)
	}
	return func() {
		// A serial line has room for one connection.
		if t.Description.Transport == adapter.Serial {
			conn.Close()
		}
	}
}

// checkAcross takes a guest across a boundary twice: with all its devices idle, and then with connections open too.
func checkAcross(t *harness.T, what string, captures bool, cross func(*rig.VM, *rig.Before) *rig.VM) {
	template, had := pairTemplate(t)
	vm := template.Clone()
	checkAlive("a restore", vm, had)
	for _, open := range []bool{false, true} {
		if captures && !t.Description.Has(adapter.CapturesClones) {
			vm.Destroy()
			vm = rig.Boot(t, pair)
		}
		before, crossed := vm.Before(), func() {}
		if vm.Disconnect(); open {
			what, crossed = what+" with connections open", leaveConnectionsOpen(vm, had)
		}
		rig.Sleep(t, t.Patience(50*time.Millisecond)) // for the devices to go idle
		vm = cross(vm, &before)
		crossed()
		checkAlive(what, vm, had)
	}
}

func afterPause(t *harness.T) {
	checkAcross(t, "a pause", false, func(vm *rig.VM, _ *rig.Before) *rig.VM {
		vm.Pause()
		vm.Resume()
		return vm
	})
}

// Both snapshots below leave the handshake out. Its traffic would keep the devices from being idle.

func afterSnapshot(t *harness.T) {
	checkAcross(t, "a snapshot", true, func(vm *rig.VM, before *rig.Before) *rig.VM {
		vm.Snapshot(rig.Capture{Unprepared: true, Before: before})
		return vm
	})
}

func afterRestore(t *harness.T) {
	checkAcross(t, "a restore of an idle guest", true, func(vm *rig.VM, before *rig.Before) *rig.VM {
		return vm.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: before}).Raw()
	})
}

func earlyBoot(t *harness.T) {
	// The template shows that this guest boots when it is left alone.
	_, had := pairTemplate(t)
	// The guest runs for longer each time, so that the boundaries fall into different stages of its boot.
	runs := []time.Duration{0, 25 * time.Millisecond, 100 * time.Millisecond}
	if !rig.CapturesClones(t) {
		runs = runs[len(runs)-1:]
	}
	vm := rig.BootAcross(t, pair, func(vm *rig.VM) *rig.VM {
		for _, run := range runs {
			rig.Sleep(t, t.Patience(run))
			vm.Pause()
			vm.Resume()
			vm = vm.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &rig.Before{}}).Raw()
		}
		return vm
	})
	// The agent starts after the probe, and nothing says when it is up.
	had.agent = false
	checkAlive("pauses and restores during the boot", vm, had)
	// The probe counts the reseeds of only those restores that came after its own start.
	if vm.Look().ForkReseeds >= len(runs) {
		t.Unprovenf("that a snapshot early in the boot works: the guest had booted before the first one")
	}
}

// interruptInDelivery pauses a guest that is flooded with interrupts until one is caught between the local APIC and
// its handler. A guest can neither force nor see that state, so the adapter says when it was hit.
func interruptInDelivery(t *harness.T) {
	_, had := pairTemplate(t)
	// In the lab, one pause in fifty catches a given vCPU in that state, so there are several.
	vm, _ := vps.RestoreGrown(rig.Template(t, rig.Plain), rig.RestoreRequest{})
	rig.Ask(vm, probe.StartTickers, time.Microsecond)
	const mostPauses = 600
	for pauses := 1; ; pauses++ {
		if failure := rig.Failure(t, t.Target.Pause(t.Context(), inject.With(vm, adapter.Controls{ShowEvents: true}))); failure != nil {
			t.FromAdapter().Failf("pausing %s failed: %v", vm.Name, failure)
		}
		if vm.Status().Delivering > 0 {
			t.Notef("Pause %d caught an interrupt in delivery.", pauses)
			break
		}
		if pauses == mostPauses {
			t.Unavailablef("none of %d pauses caught an interrupt in delivery; hardware that delivers interrupts itself has no such state", pauses)
		}
		vm.Resume()
	}
	clone := vm.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &rig.Before{}}).Raw()
	rig.Ask(clone, probe.StartTickers, 10*time.Millisecond) // The flood would slow the checks.
	const what = "a restore with an interrupt in delivery"
	checkAlive(what, clone, had)
	// An interrupt that is dropped stays in service, and masks its vCPU's timer for ever.
	harness.None(t, what+": VPs that take no more interrupts", rig.Ask(clone, probe.StuckTickers, stepTimeout(t)))
}
