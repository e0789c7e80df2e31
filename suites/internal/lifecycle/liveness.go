package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/internal/vps"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// pair is the smallest guest in which one vCPU can start without the other.
var pair = rig.Guest{VPs: 2}

// channels is what worked in a guest before any boundary, beside the probe's own channel.
type channels struct{ console, incoming, outgoing, agent bool }

// equip has a guest that was just booted listen for connections, and returns the channels that it has.
func equip(vm *rig.VM) channels {
	had := channels{console: consoleWorks(vm), agent: vm.T.Description.Has(adapter.Repair)}
	if vm.T.Description.Transport == adapter.Vsock {
		rig.Ask(vm, probe.ListenEcho, rig.None)
		conn, _, err := openToGuest(vm, probe.EchoPort)
		had.incoming, had.outgoing = closing(conn, err) == nil, closing(openFromGuest(vm)) == nil
	}
	return had
}

// pairTemplate returns the snapshot that the group's cases share, and the channels that its guest had.
func pairTemplate(t *harness.T) (*rig.Snapshot, channels) {
	return rig.TemplateWith(t, "channels", pair, func(source *rig.VM) (rig.Capture, channels) {
		return rig.Capture{RunMarks: true}, equip(source)
	})
}

// stepTimeout is how long a guest is given for one small step. It is short, so that a silent guest costs little.
func stepTimeout(t *harness.T) time.Duration { return t.Patience(3 * time.Second) }

func consoleWorks(vm *rig.VM) bool {
	mark := fmt.Sprintf("[%d]", len(vm.Console()))
	rig.Ask(vm, probe.Print, mark)
	return rig.Eventually(vm.T, stepTimeout(vm.T), func() bool { return strings.Contains(vm.Console(), mark) })
}

// checkAlive checks that every online vCPU runs, and that each channel that the guest had works in both directions. It
// ends the case if not. The guest has at least a pair of vCPUs.
func checkAlive(what string, vm *rig.VM, had channels) {
	t := vm.T
	check := func(harm harness.Harm, step string, err error) {
		observed := "success"
		if err != nil {
			observed = fmt.Sprintf("%v; %s", err, vm.SignsOfLife())
		}
		t.Must(t.Risking(harm).Check(what+": "+step, err == nil, "success", observed))
	}
	vm.Disconnect()
	_, err := rig.TryAskFor(vm, stepTimeout(t), probe.Connections, rig.None)
	check(harness.Critical("The guest hangs, or the host cannot reach it."), "a new connection to the guest", err)
	worked, err := rig.TryAskFor(vm, stepTimeout(t), probe.Work, 1)
	if err == nil && len(worked) < pair.VPs {
		err = fmt.Errorf("only %d VPs are online", len(worked))
	}
	check(harness.Critical("A VP stops, and the guest hangs on it."), "VPs that run work", err)
	if had.console {
		if !consoleWorks(vm) {
			err = errors.New("it does not")
		}
		check(outputStops, "the guest's output reaches its console", err)
	}
	if had.outgoing {
		check(connectionFails, "a new connection from the guest", closing(openFromGuest(vm)))
	}
	if had.agent {
		checkAgentAnswers(what, vm)
	}
	t.Must(vm.CheckWorking(t.Risking(rig.Death), what))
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
	checker = checker.Risking(harness.Major("The host cannot reach the guest's agent, so no further snapshot can be prepared."))
	t.Must(checker.Check(what+": a prepare and a resume over the agent's channel", failure == nil, "success", rig.Describe(failure)))
}

// oldConnections is what a guest is waiting on at a boundary.
type oldConnections struct {
	// request has half a request for the probe.
	request net.Conn
	// echoing has a vsock connection that each side has opened, by the name of that side.
	echoing []namedConn
}

type namedConn struct {
	net.Conn
	opener string
}

func leaveConnectionsOpen(vm *rig.VM, had channels) (old oldConnections) {
	t := vm.T
	if had.incoming {
		conn, _, err := openToGuest(vm, probe.EchoPort)
		mustOpen(vm, err)
		old.echoing = append(old.echoing, namedConn{conn, "host"})
	}
	if had.outgoing {
		conn, err := openFromGuest(vm)
		mustOpen(vm, err)
		old.echoing = append(old.echoing, namedConn{conn, "guest"})
	}
	vm.Disconnect()
	ctx, cancel := t.WithTimeout(stepTimeout(t))
	defer cancel()
	var err error
	if old.request, err = vm.DialProbe(ctx); err == nil {
		t.Cleanup(func() { old.request.Close() })
		_, err = io.WriteString(old.request, "\ncc1 00000000 {\"op\":")
	}
	if err != nil {
		vm.Silentf("%s takes no connection: %v", vm.Name, err)
	}
	return old
}

// checkSettled checks that each old connection of a VM that carries on either works or has ended.
func (old oldConnections) checkSettled(what string, vm *rig.VM) {
	t := vm.T
	for _, conn := range old.echoing {
		const expected = "it works, or it has ended"
		what := fmt.Sprintf("%s: a connection that the %s had opened", what, conn.opener)
		switch err := echoes(t, conn); {
		case err == nil:
			t.Check(what, true, expected, "it works")
		case errors.Is(err, errGarbled):
			t.Must(t.Risking(harness.Critical("A connection loses or repeats data.")).Check(what, false, expected, err))
		case errors.Is(err, context.DeadlineExceeded):
			t.Must(t.Risking(connectionHangs).Check(what, false, expected, "it hangs; "+vm.SignsOfLife()))
		default:
			t.Check(what, true, expected, "it has ended")
		}
	}
}

// A boundary takes a guest across. Its snapshots leave the handshake out, whose traffic would keep the devices from being idle.
type boundary struct {
	name string
	// cross returns the VM that carries on. The guest may be paused already.
	cross func(*rig.VM, *rig.Before) *rig.VM
}

var (
	aPause = boundary{"a pause", func(vm *rig.VM, _ *rig.Before) *rig.VM {
		if vm.Status().State != adapter.Paused {
			vm.Pause()
		}
		vm.Resume()
		return vm
	}}
	aSnapshot = boundary{"a snapshot", func(vm *rig.VM, before *rig.Before) *rig.VM {
		// An adapter may leave a VM paused that was paused before.
		if vm.Snapshot(rig.Capture{Unprepared: true, Before: before}); vm.Status().State == adapter.Paused {
			vm.Resume()
		}
		return vm
	}}
	aRestore = boundary{"a restore", func(vm *rig.VM, before *rig.Before) *rig.VM {
		return vm.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: before}).Raw()
	}}
)

// boundariesOf lists those that the target has.
func boundariesOf(t *harness.T) []boundary {
	if t.Description.Has(adapter.SourceSurvives) {
		return []boundary{aPause, aSnapshot, aRestore}
	}
	return []boundary{aPause, aRestore}
}

// checkAcross takes a guest across a boundary with its devices idle, and with connections open if asked. It returns the VM
// that carries on.
func checkAcross(what string, vm *rig.VM, had channels, b boundary, open bool) *rig.VM {
	t, before := vm.T, vm.Before()
	var old oldConnections
	if open {
		what, old = what+" with connections open", leaveConnectionsOpen(vm, had)
		vm.Stake(rig.Liveness, rig.Death)
	}
	vm.Idle()
	next := b.cross(vm, &before)
	if next == vm {
		old.checkSettled(what, vm)
	}
	// A serial line has room for one connection.
	if open && t.Description.Transport == adapter.Serial {
		old.request.Close()
	}
	checkAlive(what, next, had)
	return next
}

// bootEquipped boots a guest like the group's template.
func bootEquipped(t *harness.T) (*rig.VM, channels) {
	vm := rig.Boot(t, pair)
	return vm, equip(vm)
}

func afterPause(t *harness.T) {
	template, had := pairTemplate(t)
	vm := template.Clone()
	checkAlive("a restore", vm, had)
	checkAcross(aPause.name, vm, had, aPause, false)
	checkAcross(aPause.name, vm, had, aPause, true)
}

func afterSnapshot(t *harness.T) {
	template, had := pairTemplate(t)
	vm := template.Source(rig.RestoreRequest{})
	if vm.From == nil {
		equip(vm)
	} else {
		checkAlive("a restore", vm, had)
	}
	checkAcross(aSnapshot.name, vm, had, aSnapshot, false)
	checkAcross(aSnapshot.name, vm, had, aSnapshot, true)
}

// afterRestore boots its own guest, so that the first restore is like the second in all but its generation.
func afterRestore(t *harness.T) {
	vm, had := bootEquipped(t)
	t.About(rig.Liveness)
	vm = checkAcross("a restore of an idle guest", vm, had, aRestore, false)
	if t.About(rig.SecondGeneration); t.Description.Has(adapter.CapturesClones) {
		vm = checkAcross("a restore of a clone's snapshot", vm, had, aRestore, false)
	} else {
		t.Unprovenf("that the channels work in a clone of a clone: the target cannot capture a clone")
		vm.Destroy()
		vm, had = bootEquipped(t)
	}
	t.About(rig.Liveness)
	checkAcross("a restore of an idle guest", vm, had, aRestore, true)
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
		vm.Stake(rig.Liveness, harness.Major("A guest that is captured in the middle of its boot crashes or hangs."))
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
	mostPauses := 600
	if platform.PostsInterrupts() {
		// The search is then in vain, unless KVM has turned that off for this VM.
		mostPauses = 40
	}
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
	vm.Stake(rig.Liveness, rig.Death)
	clone := vm.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &rig.Before{}}).Raw()
	rig.Ask(clone, probe.StartTickers, 10*time.Millisecond) // The flood would slow the checks.
	const what = "a restore with an interrupt in delivery"
	checkAlive(what, clone, had)
	// An interrupt that is dropped stays in service, and masks its vCPU's timer for ever.
	harness.None(t.Risking(harness.Critical("A VP loses its timer, and its threads sleep for ever.")), what+": VPs that take no more interrupts", rig.Ask(clone, probe.StuckTickers, stepTimeout(t)))
}
