package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/rig"
)

var (
	connectionFails = harness.Major("A new connection between the host and the guest fails.")
	connectionHangs = harness.Major("A program waits for ever on a connection that is gone.")
)

// mustOpen ends the case if a connection from before the boundary could not be made, as one just was.
func mustOpen(vm *rig.VM, err error) {
	if err != nil {
		vm.T.For(rig.Liveness).Risking(connectionFails).Concerning("a connection fails").Failf("a connection with %s failed: %v", vm.Name, err)
	}
}

func connections(t *harness.T) {
	needVsock(t)
	template, had := pairTemplate(t)
	source := template.Source(rig.RestoreRequest{})
	// What fails without old connections too is no fault of theirs.
	t.About(rig.Liveness)
	checkAlive("a restore without connections", source, channels{outgoing: had.outgoing})
	t.About("LIFE-4")

	// At the boundary the guest is blocked in a read on a connection that each side has opened.
	before, old := source.Before(), 1
	source.Prepare()
	if had.outgoing {
		_, err := openFromGuest(source)
		mustOpen(source, err)
		old++
	} else {
		t.Unprovenf("that connections which the guest opens end and work: it could open none before any boundary")
	}
	if open := rig.Ask(source, probe.Connections, rig.None); open < old {
		t.Brokenf("the guest has %d connections before the boundary, in place of %d", open, old)
	}
	source.Stake("LIFE-4", rig.Death)
	snapshot := source.Snapshot(rig.Capture{Last: true, Before: &before, Connected: true})

	clone := snapshot.Raw()
	restored, limit := clone.Restoring.Ended, 2*rig.Connection.Timeout(t)
	open, err := rig.TryAskFor(clone, limit, probe.Connections, rig.None)
	if err != nil {
		clone.Silentf("the first new connection to %s: %v", clone.Name, err)
	}
	// They ended after the start of the last look that found one, and before the end of the first that found none.
	var least time.Duration
	rig.Eventually(t, limit, func() bool {
		if looked := time.Since(restored); open != 1 {
			if open = rig.Ask(clone, probe.Connections, rig.None); open != 1 {
				least = looked
			}
		}
		return open == 1
	})
	most, bound := time.Since(restored), rig.Connection.In(t.Platform)
	t.Must(harness.Equal(t.Risking(connectionHangs), "old connections still open", 0, open-1))
	if least <= bound && most > bound {
		t.Unprovenf("that old connections end within %v: the guest took until %v to say that they had", bound, most.Round(time.Millisecond))
	} else {
		t.Risking(harness.Major("A program waits for seconds on a connection that is gone.")).Within("the time until they had ended", rig.Connection, most, restored)
	}
	t.Weigh(connectionFails)
	if had.outgoing {
		err := closing(openFromGuest(clone))
		t.Check("the first new connection from the guest", err == nil, "success", cmp.Or[any](err, "success"))
	}
	t.Weigh(rig.Death)
	snapshot.Begin(rig.RestoreRequest{}).CheckRestored("a repair over a new connection")
}

// listeningTemplate is pairTemplate for a case that connects to probe.ListenEcho.
func listeningTemplate(t *harness.T) *rig.Snapshot {
	needVsock(t)
	template, had := pairTemplate(t)
	if !had.incoming {
		t.Unsupportedf(reports.LacksControl, "the host could reach no port of the guest but the probe's before any boundary")
	}
	return template
}

// portReuse has a guest keep its sockets across a restore. Linux finds such a socket by its two ports until the program
// closes it, and resets a new connection that has the same.
func portReuse(t *harness.T) {
	template := listeningTemplate(t)
	// A clone has made few connections, so a VMM that starts its count again soon reaches their ports.
	source := template.Source(rig.RestoreRequest{})
	before := source.Before()
	rig.Ask(source, probe.ListenEcho, rig.None)
	var kept []uint32
	for range 4 {
		_, port, err := openToGuest(source, probe.KeepPort)
		mustOpen(source, err)
		kept = append(kept, port)
	}
	lowest, highest := slices.Min(kept), slices.Max(kept)
	source.Stake(rig.Liveness, rig.Death)
	clone := source.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &before}).Raw()
	// The guest has taken the news of the restore once it answers.
	rig.Ask(clone, probe.Connections, rig.None)

	const what, most = "new connections while the guest keeps old sockets", 200
	var given []uint32
	// This ends when the VMM's ports have passed the old ones, or do not count up towards them.
	for len(given) < len(kept) || slices.IsSorted(given) && slices.Max(given) < highest {
		if len(given) == most {
			t.Unprovenf("that a clone avoids the ports of old sockets: %d connections did not reach port %d", most, highest)
			break
		}
		conn, port, err := openToGuest(clone, probe.KeepPort)
		if closing(conn, err) != nil {
			observed := fmt.Sprintf("connection %d failed (%v); the old sockets have the host ports %d to %d", len(given)+1, err, lowest, highest)
			if next := nextHostPort(clone, len(kept)); next != 0 && next <= highest+uint32(len(kept)) {
				observed += fmt.Sprintf(", and the next connection that worked had %d, so the clone counts through them again", next)
			}
			t.Must(t.Risking(connectionFails).Check(what, false, "success", observed))
		}
		given = append(given, port)
	}
	t.Check(what, true, "success", fmt.Sprintf("success, from the host ports %d to %d; the old sockets have %d to %d", slices.Min(given), slices.Max(given), lowest, highest))
}

// nextHostPort returns the host's port of the first connection that works, or zero.
func nextHostPort(vm *rig.VM, failures int) uint32 {
	for range failures + 1 {
		if conn, port, err := openToGuest(vm, probe.KeepPort); closing(conn, err) == nil {
			return port
		}
	}
	return 0
}

// earlyConnection asks for a connection before a clone runs. If the device delivers the request before the guest has taken
// the transport reset, the guest accepts the connection and then cuts it with the old ones. A refusal is no fault.
func earlyConnection(t *harness.T) {
	template := listeningTemplate(t)
	const enough, most = 3, 8
	hits := 0
	for tries := 0; hits < enough && tries < most; tries++ {
		if connectEarly(template) {
			hits++
		}
	}
	if hits == 0 {
		t.Unprovenf("that a connection which is made before a clone runs stays up: none of %d restores took one so early", most)
	}
}

// connectEarly says whether a request that came before the guest had run was accepted.
func connectEarly(template *rig.Snapshot) (hit bool) {
	t := template.T
	clone := template.Begin(rig.RestoreRequest{SkipRepair: true})
	defer clone.Destroy()
	ctx, cancel := t.WithTimeout(t.Patience(15 * time.Second))
	defer cancel()
	await, err := adapter.RequestVsock(ctx, vsockSocket(clone), probe.EchoPort)
	for err != nil && !clone.Restoring.EndsWithin(time.Millisecond) {
		await, err = adapter.RequestVsock(ctx, vsockSocket(clone), probe.EchoPort)
	}
	// The template's guest writes run marks as soon as it runs.
	early := !clone.Restoring.EndsWithin(0) && !strings.Contains(clone.Console(), probe.RunMark)
	clone.AwaitReady()
	if err != nil {
		return false
	}
	conn, err := await()
	if err != nil {
		clone.Look() // A silent guest ends the case here.
		return false
	}
	// The second exchange comes after the guest has answered on another connection, and so after the reset.
	_, err = greet(t, conn)
	if clone.Look(); err == nil {
		err = echoes(t, conn)
	}
	if err != nil {
		err = fmt.Errorf("the VMM answered OK, but no data passes (%w), although a later connection works", err)
	}
	const what = "a connection that the clone accepted as it started"
	t.Must(t.Risking(harness.Major("A connection that is made as a clone starts is reset.")).Check(what, err == nil, "success", cmp.Or[any](err, "success")))
	return early
}
