package auditprobe

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/scan"
)

// TimestampOffset is what the kernel adds to the time stamps of one fixed connection. Only a clone has it.
const TimestampOffset = "TCP time-stamp offset"

// Network is a guest's identity on its links.
type Network struct {
	// Values has those of scan.ReadNetwork, and TimestampOffset.
	Values map[string][]scan.Digest
	// Sockets has those that are bound to one address.
	Sockets []Socket
}

// Socket is a process's TCP or UDP socket.
type Socket struct {
	Holder string
	// Port reads as "TCP port 80".
	Port    string
	Address scan.Digest
}

func (r *reader) readNetwork(processes []Process, past bool) (Network, error) {
	n := Network{Values: map[string][]scan.Digest{}}
	add := func(name string, value []byte) { n.Values[name] = append(n.Values[name], r.Digest(value)) }
	err := scan.ReadNetwork(add)
	if err != nil {
		return n, err
	}
	// The kernel draws the key at the first connection, so a reading of the source would make it repeat.
	if past {
		if offset := timestampOffset(); offset != 0 {
			add(TimestampOffset, fmt.Append(nil, offset))
		}
	}
	n.Sockets, err = r.boundSockets(processes)
	return n, err
}

// timestampOffset is zero if there is no loopback address, or if the kernel adds no offset.
func timestampOffset() uint32 {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	// A socket may connect to itself.
	self := &unix.SockaddrInet4{Addr: [4]byte{127, 99, 99, 99}, Port: 999}
	if unix.Bind(fd, self) != nil || !errors.Is(unix.Connect(fd, self), unix.EINPROGRESS) {
		return 0
	}
	milliseconds := func() uint32 {
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // The clock exists.
		return uint32(now.Nano() / 1e6)
	}
	for range 100 {
		before := milliseconds()
		if stamp, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_TIMESTAMP); err == nil && milliseconds() == before {
			// The lowest bit is a flag since Linux 6.7.
			if offset := uint32(stamp) - before; before%2 == 0 {
				return offset &^ 1
			}
		}
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 300_000}, nil)
	}
	return 0
}

func (r *reader) boundSockets(processes []Process) (sockets []Socket, _ error) {
	holders := map[string]string{}
	for _, process := range processes {
		if of, err := procfs.NewProc(process.PID); err == nil {
			targets, _ := of.FileDescriptorTargets() // It may have ended.
			for _, target := range targets {
				holders[target] = process.Name
			}
		}
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	tcp, noTCP := proc.NetTCP() //nolint:staticcheck // Its successor needs CONFIG_INET_DIAG.
	udp, noUDP := proc.NetUDP()
	// The kernel may lack IPv6.
	tcp6, _ := proc.NetTCP6() //nolint:staticcheck // As above.
	udp6, _ := proc.NetUDP6()
	add := func(transport string, address net.IP, port, inode uint64) {
		if holder := holders[fmt.Sprintf("socket:[%d]", inode)]; holder != "" && !address.IsUnspecified() && !address.IsLoopback() {
			sockets = append(sockets, Socket{holder, fmt.Sprint(transport, " port ", port), r.Digest(address.To16())})
		}
	}
	for _, line := range slices.Concat(tcp, tcp6) {
		add("TCP", line.LocalAddr, line.LocalPort, line.Inode)
	}
	for _, line := range slices.Concat(udp, udp6) {
		add("UDP", line.LocalAddr, line.LocalPort, line.Inode)
	}
	return sockets, errors.Join(noTCP, noUDP)
}
