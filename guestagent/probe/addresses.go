package probe

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/internal/lease"
)

// TakeLease brings the NIC up, with an IPv4 address from DHCP.
var TakeLease = define("take-lease", func(*server, None) (None, error) { return None{}, lease.Take() })

// Addressing is what the kernel and /etc/resolv.conf say of the NIC.
type Addressing struct {
	protocol.NIC
	// Tentative is those of the addresses that cannot be used, because duplicate address detection has not passed.
	Tentative []netip.Prefix
	// Neighbours is the hosts whose MAC the kernel has learnt.
	Neighbours []netip.Addr
}

func ipAddr(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

// ReadAddressing returns the NIC's Addressing.
var ReadAddressing = define("read-addressing", func(*server, None) (a Addressing, err error) {
	if a.Name, err = lease.NIC(); err != nil {
		return a, err
	}
	link, err := netlink.LinkByName(a.Name)
	if err != nil {
		return a, err
	}
	copy(a.MAC[:], link.Attrs().HardwareAddr)
	addresses, noAddresses := netlink.AddrList(link, netlink.FAMILY_ALL)
	for _, address := range addresses {
		bits, _ := address.Mask.Size()
		prefix := netip.PrefixFrom(ipAddr(address.IP), bits)
		if a.Addresses = append(a.Addresses, prefix); address.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_OPTIMISTIC) == unix.IFA_F_TENTATIVE {
			a.Tentative = append(a.Tentative, prefix)
		}
	}
	routes, noRoutes := netlink.RouteList(link, netlink.FAMILY_ALL)
	for _, route := range routes {
		if bits, _ := route.Dst.Mask.Size(); bits == 0 && route.Gw != nil {
			a.Gateways = append(a.Gateways, ipAddr(route.Gw))
		}
	}
	neighbours, noNeighbours := netlink.NeighList(link.Attrs().Index, netlink.FAMILY_ALL)
	for _, neighbour := range neighbours {
		if neighbour.State&(unix.NUD_REACHABLE|unix.NUD_STALE|unix.NUD_DELAY|unix.NUD_PROBE) != 0 {
			a.Neighbours = append(a.Neighbours, ipAddr(neighbour.IP))
		}
	}
	resolver, _ := os.ReadFile("/etc/resolv.conf") // Without it there are no servers.
	for line := range strings.Lines(string(resolver)) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" {
			a.DNS = append(a.DNS, ipAddr(net.ParseIP(words[1])))
		}
	}
	return a, errors.Join(noAddresses, noRoutes, noNeighbours)
})
