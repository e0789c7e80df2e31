package lifecycle

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// firstBreak describes where the console counter's text stops counting up from zero, or returns "none".
func firstBreak(text string) string {
	records, rest := rig.ParseConsoleCounter(text)
	for i, record := range records {
		if record.Number != i {
			return fmt.Sprintf("record %d in place of %d", record.Number, i)
		}
	}
	if rest != "" || len(records) == 0 {
		return fmt.Sprintf("%.30q after %d records", rest, len(records))
	}
	return "none"
}

func accessOnce(t *harness.T) {
	// A boundary falls inside an access only now and then, so there are many. Pauses are the cheap ones.
	const restores, pausesEach = 4, 8
	vm := rig.Template(t, pair).Clone()
	before := vm.Before()
	vm.StartConsoleCounter(before)
	var text string
	progress := func() {
		written := len(vm.Console())
		grew := rig.Eventually(t, t.Patience(2*time.Second), func() bool { return len(vm.Console()) > written })
		if !grew {
			t.Must(t.Check("the output goes on in "+vm.Name, false, "more bytes", "none"))
		}
	}
	for range restores {
		for range pausesEach {
			vm.Pause()
			vm.Resume()
			progress()
		}
		snapshot := vm.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &before})
		text += vm.Console()
		vm = snapshot.Raw()
		progress()
	}
	rig.Ask(vm, probe.StopConsoleCounter, rig.None)
	// The VMM may still be writing the last record to its file.
	var whole string
	rig.Eventually(t, t.Patience(time.Second), func() bool {
		whole = text + vm.Console()
		return strings.HasSuffix(whole, "}")
	})
	whole = whole[max(strings.Index(whole, "{0:"), 0):]
	harness.Equal(t, fmt.Sprintf("breaks in %d bytes across %d boundaries", len(whole), restores*(pausesEach+1)), "none", firstBreak(whole))
}

const hostPort = 5000

// listenForGuest serves the guest's connections to hostPort.
func listenForGuest(vm *rig.VM, serve func(net.Conn)) {
	listener, err := net.Listen("unix", fmt.Sprintf("%s_%d", filepath.Join(vm.Dir, adapter.VsockSocket), hostPort))
	vm.T.Try(err)
	vm.T.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
}

func connections(t *harness.T) {
	source := rig.Template(t, pair).Clone()
	before := source.Before()
	if t.Description.Transport == adapter.Serial {
		t.Notef("A serial line has no connections to end. The boundary cuts a request in half instead.")
		conn, err := adapter.DialGuest(t.Context(), adapter.Serial, source.Dir, 0, adapter.ProbeSerialSocket)
		t.Try(err)
		defer conn.Close()
		_, err = io.WriteString(conn, "\ncc1 00000000 {\"op\":")
		t.Try(err)
		rig.Sleep(t, t.Patience(100*time.Millisecond))
		source.Snapshot(rig.Capture{Last: true, Before: &before}).CheckRestores("after half a request", rig.RestoreRequest{})
		return
	}

	// At the boundary the guest is blocked in a read on one connection, and keeps a queue busy on another.
	listenForGuest(source, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	source.Prepare()
	rig.Ask(source, probe.Stream, probe.HostStream{Port: hostPort})
	t.Must(harness.Equal(t, "connections before the boundary", 2, rig.Ask(source, probe.Connections, rig.None)))
	snapshot := source.Snapshot(rig.Capture{Last: true, Before: &before, Connected: true})

	clone, failure := snapshot.Attempt(rig.RestoreRequest{SkipRepair: true})
	t.Must(t.Check("the restore", failure == nil, "success", rig.Describe(failure)))
	restored := clone.Restoring().Ended
	open, err := rig.TryAskFor(clone, 2*rig.Connection.In(t.Environment), probe.Connections, rig.None)
	t.Must(t.Check("the first new connection to the guest works", err == nil, "no error", err))
	rig.Eventually(t, 2*rig.Connection.In(t.Environment), func() bool {
		open = rig.Ask(clone, probe.Connections, rig.None)
		return open == 1
	})
	t.Must(harness.Equal(t, "old connections still open", 0, open-1))
	t.Within("the time until they had ended", rig.Connection, time.Since(restored), restored)

	listenForGuest(clone, func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
	const length = 16 << 10
	echoed, err := rig.TryAsk(clone, probe.Stream, probe.HostStream{Port: hostPort, Length: length})
	want := make([]byte, length)
	for i := range want {
		want[i] = byte(i)
	}
	t.Check("the first new connection from the guest echoes", bytes.Equal(echoed, want), fmt.Sprint(length, " equal bytes"), fmt.Sprint(len(echoed), " bytes ", err))
	snapshot.CheckRestores("a repair over a new connection", rig.RestoreRequest{})
}
