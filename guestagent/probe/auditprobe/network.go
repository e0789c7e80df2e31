package auditprobe

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/scan"
)

// The keys of Network.Values.
const (
	MAC          = "MAC address"
	IPv4Address  = "IPv4 address"
	IPv6Address  = "IPv6 address"
	FastOpenKey  = "TCP Fast Open key"
	StableSecret = "IPv6 stable_secret"
	// TimestampOffset is what the kernel adds to the time stamps of one fixed connection. Only a clone has it.
	TimestampOffset = "TCP time-stamp offset"
)

// Network is a guest's identity on its links.
type Network struct {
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
	addSecret := func(name, sysctl string) {
		// One that is not set cannot be read, or reads as zeros.
		if text, _ := os.ReadFile("/proc/sys/net/" + sysctl); len(strings.Trim(string(text), "0-:,\n")) > 0 {
			add(name, text)
		}
	}
	links, err := netlink.LinkList()
	if err != nil {
		return n, fmt.Errorf("listing the network interfaces: %w", err)
	}
	for _, link := range outwardLinks(links) {
		addresses, err := netlink.AddrList(link, netlink.FAMILY_ALL)
		if err != nil {
			return n, fmt.Errorf("listing the network addresses: %w", err)
		}
		add(MAC, link.Attrs().HardwareAddr)
		addSecret(StableSecret, "ipv6/conf/"+link.Attrs().Name+"/stable_secret")
		for _, address := range addresses {
			if address.IP.To4() != nil {
				add(IPv4Address, address.IP.To16())
			} else {
				add(IPv6Address, address.IP)
			}
		}
	}
	addSecret(FastOpenKey, "ipv4/tcp_fastopen_key")
	// The kernel draws the key at the first connection, so a reading of the source would make it repeat.
	if past {
		if offset := timestampOffset(); offset != 0 {
			add(TimestampOffset, fmt.Append(nil, offset))
		}
	}
	n.Sockets, err = r.boundSockets(processes)
	return n, err
}

// outwardLinks returns the NICs, and the bridges, bonds and VLANs on top of them. What stays inside the guest, as a
// bridge for containers does, may be the same in every clone.
func outwardLinks(all []netlink.Link) (outward []netlink.Link) {
	for found := -1; found < len(outward); {
		found = len(outward)
		for _, link := range all {
			attrs := link.Attrs()
			onTop := slices.ContainsFunc(outward, func(lower netlink.Link) bool {
				// The parent of a veth is its peer, in another namespace.
				return lower.Attrs().MasterIndex == attrs.Index || lower.Attrs().Index == attrs.ParentIndex && link.Type() != "veth"
			})
			if (onTop || link.Type() == "device" && attrs.EncapType == "ether") && !slices.Contains(outward, link) {
				outward = append(outward, link)
			}
		}
	}
	return outward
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
	tcp, noTCP := proc.NetTCP()
	udp, noUDP := proc.NetUDP()
	// The kernel may lack IPv6.
	tcp6, _ := proc.NetTCP6()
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
