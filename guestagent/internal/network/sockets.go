package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/process"
)

// socket is a TCP or UDP socket.
type socket struct {
	protocol      uint8
	state         uint8
	local, remote netip.AddrPort
	// inode is zero if no process has the socket.
	inode uint64
}

func (s socket) isTCP() bool       { return s.protocol == unix.IPPROTO_TCP }
func (s socket) isConnected() bool { return s.remote.Port() != 0 }

func endpoint(ip net.IP, port uint64) netip.AddrPort {
	return netip.AddrPortFrom(addrOf(ip), uint16(port))
}

// listSockets reads the calling thread's namespace. Unlike sock_diag(7), /proc needs no option of the kernel.
func listSockets() (sockets []socket, err error) {
	proc, err := procfs.NewFS("/proc/thread-self")
	if err != nil {
		return nil, err
	}
	add := func(protocol uint8, table procfs.NetIPSocket, failure error) {
		for _, s := range table {
			sockets = append(sockets, socket{protocol, uint8(s.St), endpoint(s.LocalAddr, s.LocalPort), endpoint(s.RemAddr, s.RemPort), s.Inode})
		}
		// The kernel may lack IPv6.
		if !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	for _, read := range []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6} { //nolint:staticcheck // Its successor needs CONFIG_INET_DIAG.
		table, failure := read()
		add(unix.IPPROTO_TCP, procfs.NetIPSocket(table), failure)
	}
	for _, read := range []func() (procfs.NetUDP, error){proc.NetUDP, proc.NetUDP6} {
		table, failure := read()
		add(unix.IPPROTO_UDP, procfs.NetIPSocket(table), failure)
	}
	return sockets, err
}

// endSockets ends all others than those that outlive, and returns the number that no process has and that are left.
func endSockets(outlives func(socket) bool) (left int, err error) {
	doomed := func() ([]socket, error) {
		sockets, err := listSockets()
		return slices.DeleteFunc(sockets, outlives), err
	}
	sockets, err := doomed()
	if err != nil || len(sockets) == 0 {
		return 0, err
	}
	destroy(unix.IPPROTO_TCP, netlink.SocketDiagTCP, outlives)
	if slices.ContainsFunc(sockets, func(s socket) bool { return !s.isTCP() }) {
		destroy(unix.IPPROTO_UDP, netlink.SocketDiagUDP, outlives)
	}
	if sockets, err = doomed(); err != nil {
		return 0, err
	}
	for _, s := range sockets {
		// In these states a socket only answers.
		if s.inode == 0 && s.state != netlink.TCP_TIME_WAIT && s.state != netlink.TCP_FIN_WAIT2 {
			left++
		}
	}
	return left, eachOwner(sockets, func(pid, number int, s socket) error {
		// A process that is not held may have ended, or closed it.
		if err := disconnect(pid, number, s.inode); err != nil && !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.EBADF) {
			return fmt.Errorf("the kernel lacks CONFIG_INET_DIAG_DESTROY, and %s cannot be disconnected from %s: %w", process.Describe(pid), s.remote, err)
		}
		return nil
	})
}

// destroy uses SOCK_DESTROY, which many kernels lack. So it reports nothing, and the caller looks at what is left.
func destroy(protocol uint8, list func(family uint8) ([]*netlink.Socket, error), outlives func(socket) bool) {
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		sockets, _ := dump(func() ([]*netlink.Socket, error) { return list(family) })
		for _, s := range sockets {
			local, remote := endpoint(s.ID.Source, uint64(s.ID.SourcePort)), endpoint(s.ID.Destination, uint64(s.ID.DestinationPort))
			if outlives(socket{protocol: protocol, local: local, remote: remote}) {
				continue
			}
			// The library's own call knows only IPv4, and names no cookie, so it would end the listener of a connection that has gone.
			request := nl.NewNetlinkRequest(nl.SOCK_DESTROY, unix.NLM_F_ACK)
			request.AddRawData(diagRequest(protocol, s))
			if _, err := request.Execute(unix.NETLINK_INET_DIAG, 0); errors.Is(err, unix.EOPNOTSUPP) {
				return
			}
		}
	}
}

// diagRequest returns a struct inet_diag_req_v2.
func diagRequest(protocol uint8, s *netlink.Socket) []byte {
	request := []byte{s.Family, protocol, 0, 0, 0, 0, 0, 0}
	request = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(request, s.ID.SourcePort), s.ID.DestinationPort)
	for _, ip := range []net.IP{s.ID.Source, s.ID.Destination} {
		if s.Family == unix.AF_INET {
			ip = slices.Concat(ip.To4(), make(net.IP, net.IPv6len-net.IPv4len))
		}
		request = append(request, ip...)
	}
	for _, word := range []uint32{s.ID.Interface, s.ID.Cookie[0], s.ID.Cookie[1]} {
		request = binary.NativeEndian.AppendUint32(request, word)
	}
	return request
}

// eachOwner visits each socket that a process has, once, with that process and its descriptor.
func eachOwner(sockets []socket, visit func(pid, number int, s socket) error) error {
	owned := map[string]socket{}
	for _, s := range sockets {
		if s.inode != 0 {
			owned[fmt.Sprintf("socket:[%d]", s.inode)] = s
		}
	}
	if len(owned) == 0 {
		return nil
	}
	pids, err := process.Others()
	for _, pid := range pids {
		entries, _ := os.ReadDir(process.File(pid, "fd"))
		for _, entry := range entries {
			target, _ := os.Readlink(process.File(pid, "fd/"+entry.Name()))
			if s, found := owned[target]; found {
				number, _ := strconv.Atoi(entry.Name())
				if err := visit(pid, number, s); err != nil {
					return err
				}
				delete(owned, target)
			}
		}
	}
	return err
}

// disconnect borrows the socket from its process.
func disconnect(pid, number int, inode uint64) error {
	owner, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(owner)
	fd, err := unix.PidfdGetfd(owner, number, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_getfd", err)
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Ino != inode {
		return err
	}
	return connectToNothing(fd)
}
