package systemd

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
)

const (
	notifyVariable = "NOTIFY_SOCKET"
	readyMessage   = "READY=1"
)

// NotifyReady tells the service manager, if one waits, that this process has started. Its children cannot do so.
func NotifyReady() error {
	address := os.Getenv(notifyVariable)
	if !strings.HasPrefix(address, "/") && !strings.HasPrefix(address, "@") {
		return nil
	}
	conn, err := net.Dial("unixgram", address)
	if err != nil {
		return fmt.Errorf("telling systemd that the agent is ready: %w", err)
	}
	_, err = conn.Write([]byte(readyMessage))
	return errors.Join(err, conn.Close(), os.Unsetenv(notifyVariable))
}

// Readiness is the service manager's end of that protocol.
type Readiness struct {
	// Ready is closed by the first READY=1.
	Ready <-chan struct{}
	conn  net.PacketConn
}

// ListenForReadiness replaces the socket at path with one that any user can send to.
func ListenForReadiness(path string) (*Readiness, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	conn, err := net.ListenPacket("unixgram", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	ready := make(chan struct{})
	go func() {
		announce := sync.OnceFunc(func() { close(ready) })
		for message := make([]byte, 4096); ; {
			n, _, err := conn.ReadFrom(message)
			if err != nil {
				return
			}
			if slices.Contains(strings.Split(string(message[:n]), "\n"), readyMessage) {
				announce()
			}
		}
	}()
	return &Readiness{ready, conn}, nil
}

// Variable is the entry of a child's environment that names the socket.
func (r *Readiness) Variable() string { return notifyVariable + "=" + r.conn.LocalAddr().String() }

// Close stops listening.
func (r *Readiness) Close() { r.conn.Close() }
