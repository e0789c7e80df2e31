package network

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// inside is the addresses that a clone has in common with its source, in any of its namespaces.
type inside map[netip.Addr]bool

func (in inside) has(address netip.Addr) bool { return address.IsLoopback() || in[address] }

// outlives says whether a socket goes on in a clone. A datagram socket has no state to share with its source, but under
// IPv6 it would go on sending from an address that the clone has lost.
func (in inside) outlives(s socket) bool {
	if !s.isConnected() {
		return true
	}
	if s.isTCP() {
		return in.has(s.local.Addr()) && in.has(s.remote.Addr())
	}
	return s.local.Addr().Is4() || in.has(s.local.Addr())
}

// MatchConntrackFlow picks the flows to delete, by their true ends.
func (in inside) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	return !in.has(addrOf(flow.Forward.SrcIP)) || !in.has(addrOf(flow.Reverse.SrcIP))
}

// endConnections ends each connection that leaves the guest or uses an address that it has lost, in containers too.
func (g *Guest) endConnections(ctx context.Context) error {
	if !slices.ContainsFunc(g.ports, isActive) {
		return nil
	}
	in := inside{}
	for _, p := range g.ports {
		for _, address := range p.kept {
			in[addrOf(address.IP)] = true
		}
	}
	if err := g.everywhere(func(namespace) error {
		addresses, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
		for _, address := range addresses {
			if address.IPNet != nil {
				in[addrOf(address.IP)] = true
			}
		}
		return err
	}); err != nil {
		return err
	}
	return g.everywhere(func(namespace) error {
		left, err := endSockets(in.outlives)
		if err != nil {
			return fmt.Errorf("ending the source's connections: %w", err)
		}
		if left > 0 {
			note(ctx, "%d of the source's connections belong to no process, and last until they time out: the kernel lacks CONFIG_INET_DIAG_DESTROY", left)
		}
		if count, _ := readSysctl("netfilter/nf_conntrack_count"); count != "" && count != "0" {
			if _, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.FAMILY_ALL, in); err != nil {
				note(ctx, "conntrack keeps the source's flows until they time out: %v", err)
			}
		}
		return nil
	})
}

// noteStranded names the sockets that are bound to an address which the clone no longer has.
func (g *Guest) noteStranded(ctx context.Context) {
	if !slices.ContainsFunc(g.ports, isActive) {
		return
	}
	sockets, _ := listSockets()
	addresses, _ := netlink.AddrList(nil, netlink.FAMILY_ALL)
	for _, s := range sockets {
		ip := s.local.Addr()
		if s.isTCP() && s.isConnected() || isClientPort(s) || contains(addresses, ip) {
			continue
		}
		if slices.ContainsFunc(g.ports, func(p *port) bool { return contains(p.dropped, ip) }) {
			note(ctx, "a socket is still bound to the source's address %s: restart its program, or have it bind to all addresses", s.local)
		}
	}
}
