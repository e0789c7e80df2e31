package lifecycle

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// The vsock ports on which a case listens for its guest.
const echoPort, discardPort = 5000, 5001

func echo(conn net.Conn)    { _, _ = io.Copy(conn, conn) }
func discard(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }

// listenForGuest serves the guest's connections to a port. They outlast the listener.
func listenForGuest(vm *rig.VM, port int, serve func(net.Conn)) net.Listener {
	return resources.Serve(vm.T, fmt.Sprintf("%s_%d", filepath.Join(vm.Dir, adapter.VsockSocket), port), serve)
}

// echoFailure has the guest connect to echoPort, and says why it did not get back what it sent.
func echoFailure(vm *rig.VM) error {
	const length = 8 << 10
	echoed, err := rig.TryAskFor(vm, stepTimeout(vm.T), probe.Stream, probe.HostStream{Port: echoPort, Length: length})
	if err != nil {
		return err
	}
	want := make([]byte, length)
	for i := range want {
		want[i] = byte(i)
	}
	if !bytes.Equal(echoed, want) {
		return fmt.Errorf("%d bytes came back, which are not the %d that were sent", len(echoed), length)
	}
	return nil
}

func connections(t *harness.T) {
	if t.Description.Transport != adapter.Vsock {
		t.Unsupportedf(reports.LacksFeature, "the transport %q has no connections", t.Description.Transport)
	}
	template, had := pairTemplate(t)
	source := template.Source(rig.RestoreRequest{})
	// What fails without old connections too is no fault of theirs.
	t.About(rig.Liveness)
	checkAlive("a restore without connections", source, channels{outgoing: had.outgoing})
	t.About("LIFE-4")

	// At the boundary the guest is blocked in a read on one connection, and keeps a queue busy on another.
	before, old := source.Before(), 1
	source.Prepare()
	if had.outgoing {
		listenForGuest(source, discardPort, discard)
		rig.Ask(source, probe.Stream, probe.HostStream{Port: discardPort})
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
	t.Must(t.Check("the first new connection to the guest", err == nil, "success", cmp.Or[any](err, "success")))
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
	t.Must(harness.Equal(t, "old connections still open", 0, open-1))
	if least <= bound && most > bound {
		t.Unprovenf("that old connections end within %v: the guest took until %v to say that they had", bound, most.Round(time.Millisecond))
	} else {
		t.Within("the time until they had ended", rig.Connection, most, restored)
	}
	if had.outgoing {
		listenForGuest(clone, echoPort, echo)
		err := echoFailure(clone)
		t.Check("the first new connection from the guest", err == nil, "success", cmp.Or[any](err, "success"))
	}
	snapshot.Begin(rig.RestoreRequest{}).CheckRestored("a repair over a new connection")
}
