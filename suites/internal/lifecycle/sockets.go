package lifecycle

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// The vsock ports on which a case listens for its guest.
const echoPort, lettersPort = 5000, 5001

var errGarbled = errors.New("other bytes came back than were sent")

func needVsock(t *harness.T) {
	if t.Description.Transport != adapter.Vsock {
		t.Unsupportedf(reports.LacksFeature, "the transport %q has no connections", t.Description.Transport)
	}
}

func vsockSocket(vm *rig.VM) string { return filepath.Join(vm.Dir, adapter.VsockSocket) }

// listenForGuest serves the guest's connections to a port. They outlast the listener.
func listenForGuest(vm *rig.VM, port int, serve func(net.Conn)) net.Listener {
	return resources.Serve(vm.T, fmt.Sprintf("%s_%d", vsockSocket(vm), port), serve)
}

// acceptOne listens on a Unix socket, and returns a function that waits for the first connection. That stays open until
// the case ends.
func acceptOne(t *harness.T, path string) func() (net.Conn, error) {
	listener, err := net.Listen("unix", path)
	t.Try(err)
	t.Cleanup(func() { listener.Close() })
	return func() (conn net.Conn, err error) {
		defer listener.Close()
		err = inTime(t, listener, func() error {
			conn, err = listener.Accept()
			return err
		})
		if err == nil {
			t.Cleanup(func() { conn.Close() })
		}
		return conn, err
	}
}

// inTime closes a socket if a step on it takes too long, and then returns the timeout.
func inTime(t *harness.T, socket io.Closer, step func() error) error {
	ctx, cancel := t.WithTimeout(stepTimeout(t))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	err := step()
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}

// echoes sends random bytes to a guest that sends them back, and says why they did not return.
func echoes(t *harness.T, conn net.Conn) error {
	// That is more than one packet, and less than any socket's buffer.
	sent, returned := make([]byte, 8<<10), make([]byte, 8<<10)
	rand.Read(sent)
	return inTime(t, conn, func() error {
		if _, err := conn.Write(sent); err != nil {
			return err
		}
		if _, err := io.ReadFull(conn, returned); err != nil || bytes.Equal(sent, returned) {
			return err
		}
		return errGarbled
	})
}

// openFromGuest has the guest open a connection, and tries it in both directions.
func openFromGuest(vm *rig.VM) (net.Conn, error) {
	accept := acceptOne(vm.T, fmt.Sprintf("%s_%d", vsockSocket(vm), echoPort))
	if _, err := rig.TryAskFor(vm, stepTimeout(vm.T), probe.DialEcho, echoPort); err != nil {
		return nil, err
	}
	conn, err := accept()
	if err != nil {
		return nil, err
	}
	return conn, echoes(vm.T, conn)
}

// openToGuest opens a connection to a port of probe.ListenEcho, and tries it in both directions. It also returns the
// port that the VMM chose for the host's end.
func openToGuest(vm *rig.VM, port uint32) (_ net.Conn, hostPort uint32, _ error) {
	ctx, cancel := vm.T.WithTimeout(stepTimeout(vm.T))
	defer cancel()
	conn, err := adapter.DialVsock(ctx, vsockSocket(vm), port)
	if err != nil {
		return nil, 0, err
	}
	hostPort, err = greet(vm.T, conn)
	return conn, hostPort, err
}

// greet takes over a new connection to probe.ListenEcho, which stays open until the case ends.
func greet(t *harness.T, conn net.Conn) (hostPort uint32, err error) {
	t.Cleanup(func() { conn.Close() })
	if err = inTime(t, conn, func() error { return binary.Read(conn, binary.BigEndian, &hostPort) }); err == nil {
		err = echoes(t, conn)
	}
	return hostPort, err
}

// closing drops a connection that was only tried.
func closing(conn net.Conn, err error) error {
	if conn != nil {
		conn.Close()
	}
	return err
}
