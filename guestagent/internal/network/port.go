package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/packet"
	"github.com/vishvananda/netlink"

	"github.com/clonecheck/clonecheck/guestagent/internal/network/client"
	"github.com/clonecheck/clonecheck/guestagent/internal/process"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// port is a NIC, with the bond or bridge that it may belong to.
type port struct {
	// links starts with the NIC. Each is a member of the next, and the last has the addresses.
	links []netlink.Link
	// stacked is the VLANs and the like on any of links.
	stacked []netlink.Link
	// members belong to the last link.
	members []netlink.Link
	// sourceMACs has the MAC that each of links had at the prepare.
	sourceMACs []net.HardwareAddr
	// leader is an earlier port with the same last link, if any, which then has the addresses.
	leader *port
	// active is set if the kernel can send on the NIC by itself.
	active bool
	saved  state
	gate   gate
	device device

	// The other fields are a clone's.
	order   protocol.NIC
	clients []*client.Daemon
	// keeper is the one of clients that would keep an IPv4 lease.
	keeper *client.Daemon
	// kept and dropped are the source's addresses, and leased is the one of dropped that DHCP is to replace.
	kept, dropped []netlink.Addr
	leased        *netlink.Addr
	lease         lease
	// enableIPv6 undoes what has stripped a NIC that stays up.
	enableIPv6 []func()
	// probe hears other machines that have one of kept.
	probe  *packet.Conn
	probed time.Time
	// confirmed delivers the address that the restarted client is granted.
	confirmed <-chan netip.Addr
	// resolverDNS is what systemd-resolved is to have once it runs again.
	resolverDNS []netip.Addr
}

func (p *port) nic() netlink.Link { return p.links[0] }
func (p *port) top() netlink.Link { return p.links[len(p.links)-1] }
func (p *port) name() string      { return p.nic().Attrs().Name }

func (p *port) mac() net.HardwareAddr { return p.top().Attrs().HardwareAddr }

// has says whether an interface is the port's, or is stacked on it.
func (p *port) has(index int) bool {
	return slices.ContainsFunc(slices.Concat(p.links, p.stacked), func(link netlink.Link) bool { return link.Attrs().Index == index })
}

func isUp(link netlink.Link) bool { return link.Attrs().Flags&net.FlagUp != 0 }

func isNIC(link netlink.Link) bool {
	return link.Type() == "device" && link.Attrs().EncapType == "ether" && len(link.Attrs().HardwareAddr) == len(protocol.MAC{})
}

// dump repeats a listing that a change has interrupted.
func dump[T any](list func() ([]T, error)) ([]T, error) {
	for {
		if found, err := list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			return found, err
		}
	}
}

func findPorts() ([]*port, error) {
	links, err := dump(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("listing the interfaces: %w", err)
	}
	ports := arrange(links)
	for _, p := range ports {
		if p.saved, err = readState(p.top()); err != nil {
			return nil, fmt.Errorf("%s: %w", p.name(), err)
		}
		p.active = isUp(p.nic()) && (len(p.saved.addresses)+len(p.stacked) > 0 || p.nic().Attrs().MasterIndex != 0)
	}
	return ports, nil
}

func arrange(links []netlink.Link) (ports []*port) {
	byIndex := map[int]netlink.Link{}
	for _, link := range links {
		byIndex[link.Attrs().Index] = link
	}
	for _, link := range links {
		master := byIndex[link.Attrs().MasterIndex]
		// The master of a virtual function is the NIC, under netvsc and net_failover.
		if !isNIC(link) || master != nil && isNIC(master) {
			continue
		}
		p := &port{links: []netlink.Link{link}}
		for ; master != nil && slices.Contains([]string{"bridge", "bond", "team"}, master.Type()); master = byIndex[master.Attrs().MasterIndex] {
			p.links = append(p.links, master)
		}
		for _, upper := range links {
			// The parent of a veth is its peer, and an index of another namespace means nothing here.
			if at := upper.Attrs(); upper.Type() != "veth" && at.NetNsID < 0 && slices.Contains(p.links, byIndex[at.ParentIndex]) {
				p.stacked = append(p.stacked, upper)
			} else if at.MasterIndex == p.top().Attrs().Index {
				p.members = append(p.members, upper)
			}
		}
		for _, link := range p.links {
			p.sourceMACs = append(p.sourceMACs, link.Attrs().HardwareAddr)
		}
		for _, other := range ports {
			if other.top() == p.top() && other.leader == nil {
				p.leader = other
			}
		}
		ports = append(ports, p)
	}
	return ports
}

// owns says whether the port has addresses to repair.
func (p *port) owns() bool { return p.active && p.leader == nil }

// look reads the port afresh.
func (p *port) look() (state, error) {
	for i, link := range p.links {
		now, err := netlink.LinkByIndex(link.Attrs().Index)
		if err != nil {
			return state{}, err
		}
		p.links[i] = now
	}
	return readState(p.top())
}

func (p *port) describe(s state) protocol.NIC {
	nic := protocol.NIC{Name: p.name(), MAC: protocol.MAC(p.nic().Attrs().HardwareAddr)}
	if p.leader != nil {
		return nic
	}
	for _, address := range s.addresses {
		nic.Addresses = append(nic.Addresses, prefixOf(address.IPNet))
	}
	for _, route := range s.defaultRoutes() {
		nic.Gateways = append(nic.Gateways, addrOf(route.Gw))
	}
	if nic.DNS = p.resolverDNS; nic.DNS == nil && len(nic.Addresses)+len(p.order.DNS) > 0 {
		nic.DNS = nameservers()
	}
	return nic
}

// await polls the port until lacks names nothing.
func (p *port) await(ctx context.Context, lacks func(state) string) error {
	var missing string
	var failure error
	if err := process.Await(ctx, func() bool {
		var now state
		now, failure = readState(p.top())
		missing = lacks(now)
		return failure != nil || missing == ""
	}); err != nil {
		return fmt.Errorf("it still lacks %s: %w", missing, err)
	}
	return failure
}

func addrOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

func prefixOf(network *net.IPNet) netip.Prefix {
	bits, _ := network.Mask.Size()
	return netip.PrefixFrom(addrOf(network.IP), bits)
}

func netOf(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
