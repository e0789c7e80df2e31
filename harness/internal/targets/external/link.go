package external

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/internal/tap"
)

// LinkDescriptor is the socket of the NIC's link in a VMM that needs no tap.
const LinkDescriptor = child.SocketDescriptor

// TapName names the tap of a NIC. It differs from link to link, so a VMM that keeps its source's tap reaches none.
func TapName(nic adapter.Device) string {
	return fmt.Sprintf("tap%08x", crc32.ChecksumIEEE([]byte(nic.Path)))
}

// MAC returns the address that a host would configure for the VM's NIC: the one that its repair gives, or else a new one.
func (l Launch) MAC() protocol.MAC {
	if l.Restore != nil && len(l.Restore.NICs) > 0 && !l.Restore.NICs[0].MAC.IsZero() {
		return l.Restore.NICs[0].MAC
	}
	// The first byte makes it a locally administered unicast address.
	mac := protocol.MAC{2}
	rand.Read(mac[1:])
	return mac
}

// link is the way from a VMM's NIC to the harness. The zero value is that of a VM without a NIC.
type link struct {
	nic  adapter.Device
	conn *net.UnixConn
	// launcher is the socket to the process that makes the tap.
	launcher *net.UnixConn
	relay    *tap.Relay
}

// open connects to the harness, and returns the command that starts the VMM on that link. The caller closes options.Socket.
func (l *link) open(v VMM, launch Launch, command []string, options *child.Options) (_ []string, err error) {
	var found bool
	if l.nic, found = launch.Device(adapter.NIC); !found {
		return command, nil
	}
	if l.conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: l.nic.Path}); err != nil {
		return nil, fmt.Errorf("the NIC's link: %w", err)
	}
	if !v.NeedsTap {
		options.Socket, err = l.conn.File()
		return command, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours := os.NewFile(uintptr(pair[0]), "launcher")
	defer ours.Close()
	options.Socket, options.Attributes = os.NewFile(uintptr(pair[1]), "launcher"), tap.Namespace()
	conn, err := net.FileConn(ours)
	l.launcher, _ = conn.(*net.UnixConn)
	return slices.Concat(v.TapLauncher, []string{TapName(l.nic)}, command), err
}

// explain tells a namespace that the host refuses from other failures to start the VMM.
func (l *link) explain(err error) error {
	for _, refusal := range []error{unix.EPERM, unix.EACCES, unix.ENOSPC, unix.EINVAL} {
		if l.launcher != nil && errors.Is(err, refusal) {
			return unavailable(tap.Unavailable(err))
		}
	}
	return err
}

func unavailable(err error) error {
	return &adapter.Error{Message: err.Error(), Cause: adapter.CauseUnavailable, Phase: phaseCreate}
}

// join waits for the tap, if there is to be one.
func (l *link) join(ctx context.Context) (err error) {
	if l.launcher == nil {
		return nil
	}
	if l.relay, err = tap.Join(ctx, l.launcher, TapName(l.nic), l.conn); errors.Is(err, tap.ErrUnavailable) {
		return unavailable(err)
	}
	return err
}

func (l *link) close() {
	if l.relay != nil {
		l.relay.Close()
	}
	for _, conn := range []*net.UnixConn{l.conn, l.launcher} {
		if conn != nil {
			conn.Close()
		}
	}
}

// PutWithTap is Put with a descriptor of the VM's tap, which goes with the request's first byte as SCM_RIGHTS.
func (a *API) PutWithTap(ctx context.Context, process *Process, name string, body Object) error {
	file, err := process.link.relay.Open()
	if err != nil {
		return err
	}
	conn, err := process.dialOnce(ctx, "unix")
	if err != nil {
		return err
	}
	// The transport takes an unused connection only if it has no idle one.
	a.Close()
	a.unused <- &passingConn{conn.(*net.UnixConn), unix.UnixRights(int(file.Fd()))}
	return a.Put(ctx, name, body)
}

type passingConn struct {
	*net.UnixConn
	rights []byte
}

func (c *passingConn) Write(p []byte) (int, error) {
	if c.rights == nil {
		return c.UnixConn.Write(p)
	}
	sent, _, err := c.WriteMsgUnix(p, c.rights, nil)
	if c.rights = nil; err != nil || sent == len(p) {
		return sent, err
	}
	rest, err := c.UnixConn.Write(p[sent:])
	return sent + rest, err
}
