package probe

import (
	"errors"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// TCPSocket names a connection that ConnectTCP began. It is a descriptor of the probe, so a clone has it too.
type TCPSocket int

// ConnectTCP begins a connection to an IPv4 address, and does not wait for it.
var ConnectTCP = define("connect-tcp", func(_ *server, to netip.AddrPort) (TCPSocket, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	// A failure shows in ReadTCP, as one that comes later does.
	_ = unix.Connect(fd, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())})
	return TCPSocket(fd), nil
})

// WriteTCP sends a few bytes. A connection that has ended takes none, which shows in ReadTCP.
var WriteTCP = define("write-tcp", func(_ *server, socket TCPSocket) (None, error) {
	_ = unix.Send(int(socket), []byte("clonecheck"), unix.MSG_NOSIGNAL)
	return None{}, nil
})

// TCPState is what the kernel says of a connection. One that is neither Established nor Ended is opening or closing.
type TCPState struct {
	Established, Ended bool
	// Unacknowledged counts the bytes that were written, and that the other end has not acknowledged.
	Unacknowledged int
}

// ReadTCP returns a connection's state.
var ReadTCP = define("read-tcp", func(_ *server, socket TCPSocket) (TCPState, error) {
	info, noInfo := unix.GetsockoptTCPInfo(int(socket), unix.IPPROTO_TCP, unix.TCP_INFO)
	queued, noQueue := unix.IoctlGetInt(int(socket), unix.SIOCOUTQ)
	return TCPState{info.State == unix.BPF_TCP_ESTABLISHED, info.State == unix.BPF_TCP_CLOSE, queued}, errors.Join(noInfo, noQueue)
})
