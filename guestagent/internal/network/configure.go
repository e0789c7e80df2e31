package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

func familyOf(address netip.Addr) int {
	if address.Is4() {
		return netlink.FAMILY_V4
	}
	return netlink.FAMILY_V6
}

// isGiven says whether the order replaces the addresses of a family. An IPv6 link-local address only adds to them.
func (p *port) isGiven(family int) bool {
	return slices.ContainsFunc(p.order.Addresses, func(given netip.Prefix) bool {
		return familyOf(given.Addr()) == family && (given.Addr().Is4() || !given.Addr().IsLinkLocalUnicast())
	})
}

// sortAddresses keeps only the static addresses that nothing replaces.
func (g *Guest) sortAddresses(p *port) {
	if !p.owns() {
		return
	}
	for _, address := range p.saved.addresses {
		ip := addrOf(address.IP)
		switch {
		case isLinkLocal6(address), p.isSLAAC(address), p.isGiven(familyOf(ip)):
			p.dropped = append(p.dropped, address)
		case isPermanent(address) && !g.origins[ip].leased:
			p.kept = append(p.kept, address)
		default:
			if p.dropped = append(p.dropped, address); is4(address) && p.leased == nil {
				p.leased = &address
			}
		}
	}
}

// isSLAAC recognises an address from a prefix that never expires, which a network manager adds as a permanent one.
func (p *port) isSLAAC(address netlink.Addr) bool {
	if is4(address) || address.Flags&unix.IFA_F_NOPREFIXROUTE == 0 {
		return false
	}
	isRoutedBy := func(protocol netlink.RouteProtocol) bool {
		return slices.ContainsFunc(p.saved.routes, func(route netlink.Route) bool {
			return route.Protocol == protocol && route.Dst != nil && prefixOf(route.Dst) == prefixOf(address.IPNet).Masked()
		})
	}
	return address.Flags&unix.IFA_F_MANAGETEMPADDR != 0 || isRoutedBy(unix.RTPROT_RA) && !isRoutedBy(unix.RTPROT_KERNEL)
}

// configure gives a port that is up its addresses and routes.
func (g *Guest) configure(ctx context.Context, p *port) error {
	if !p.owns() {
		return nil
	}
	var fresh []netlink.Addr
	for _, given := range p.order.Addresses {
		fresh = append(fresh, netlink.Addr{IPNet: netOf(given)})
		g.origins[given.Addr()] = origin{}
	}
	if p.leased != nil {
		var err error
		if p.lease, err = requestLease(ctx, p.top()); err != nil {
			return err
		}
		address := netlink.Addr{IPNet: netOf(p.lease.address)}
		// A lifetime would end an address whose client, such as udhcpc's script, never extends it.
		if !isPermanent(*p.leased) {
			address.ValidLft, address.PreferedLft = p.lease.seconds, p.lease.seconds
		}
		fresh = append(fresh, address)
		was := g.origins[addrOf(p.leased.IP)]
		g.origins[p.lease.address.Addr()] = origin{leased: true, setsDNS: was.setsDNS}
	}
	for _, address := range fresh {
		if err := addAddress(p.top(), address, false); err != nil {
			return err
		}
	}
	if err := p.addKept(ctx); err != nil {
		return err
	}
	lost, err := addRoutes(p.planRoutes(slices.Concat(fresh, p.kept)))
	if err != nil {
		return err
	}
	for _, route := range lost {
		if slices.Contains(p.order.Gateways, addrOf(route.Gw)) && isDefault(route) {
			return fmt.Errorf("the kernel refuses %s as its gateway", route.Gw)
		}
		note(ctx, "%s has lost its route to %s, which does not fit its new addresses", p.name(), route.Dst)
	}
	for _, address := range p.kept {
		note(ctx, "%s keeps the source's static address %s, which is right only if no other clone shares its link", p.name(), address.IPNet)
	}
	return errors.Join(p.saved.addNeighbours(), p.announce(fresh), p.probeKept())
}

// gateway returns the router that replaces the source's, if any does. A lease's counts only where the source had one.
func (p *port) gateway(family int) netip.Addr {
	for _, given := range p.order.Gateways {
		if familyOf(given) == family {
			return given
		}
	}
	if family == netlink.FAMILY_V4 && p.saved.defaultRoute(family) != nil {
		return p.lease.router
	}
	return netip.Addr{}
}

// planRoutes returns the source's routes as they are for a port with these addresses, and those of its lease.
func (p *port) planRoutes(addresses []netlink.Addr) (routes []netlink.Route) {
	index := p.top().Attrs().Index
	via := func(route netlink.Route, gateway netip.Addr) netlink.Route {
		route.Gw, route.Flags = gateway.AsSlice(), unix.RTNH_F_ONLINK
		if !gateway.Is4() && gateway.IsLinkLocalUnicast() ||
			slices.ContainsFunc(addresses, func(address netlink.Addr) bool { return prefixOf(address.IPNet).Contains(gateway) }) {
			route.Flags = 0
		}
		return route
	}
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		gateway, old := p.gateway(family), p.saved.defaultRoute(family)
		if gateway.IsValid() && (old == nil || old.Protocol == unix.RTPROT_RA) {
			everywhere := netOf(netip.PrefixFrom(gateway, 0).Masked())
			routes = append(routes, via(netlink.Route{LinkIndex: index, Dst: everywhere, Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_STATIC}, gateway))
		}
		for _, route := range p.saved.routes {
			fromLease := route.Protocol == unix.RTPROT_DHCP
			if route.Family != family || isAutomatic(route, p.kept) || route.Protocol == unix.RTPROT_RA || fromLease && !isDefault(route) {
				continue
			}
			if gateway.IsValid() && old != nil && (isDefault(route) || route.Gw.Equal(old.Gw)) {
				route = via(route, gateway)
			}
			if route.Src != nil && contains(p.dropped, addrOf(route.Src)) {
				if route.Src = nil; family == netlink.FAMILY_V4 && p.leased != nil {
					route.Src = p.lease.address.Addr().AsSlice()
				}
			}
			// A network manager would remove a route of DHCP's that no lease stands behind.
			if fromLease && p.leased == nil {
				route.Protocol = unix.RTPROT_STATIC
			}
			routes = append(routes, route)
		}
	}
	for _, given := range p.lease.routes {
		route := netlink.Route{LinkIndex: index, Dst: given.Dest, Protocol: unix.RTPROT_DHCP, Scope: netlink.SCOPE_LINK}
		if !given.Router.IsUnspecified() {
			route = via(route, addrOf(given.Router))
			route.Scope = netlink.SCOPE_UNIVERSE
		}
		routes = append(routes, route)
	}
	return routes
}

// awaitAddresses waits for what a network manager may be putting back, and for SLAAC where the port has nothing else.
func (p *port) awaitAddresses(ctx context.Context) error {
	if !p.owns() {
		return nil
	}
	isUsable := func(address netlink.Addr) bool { return !isLinkLocal6(address) && !isTentative(address) }
	wanted := protocol.NIC{Name: p.name(), Addresses: p.order.Addresses, Gateways: p.order.Gateways}
	return p.await(ctx, func(now state) string {
		switch {
		case protocol.CheckNICs([]protocol.NIC{wanted}, []protocol.NIC{p.describe(now)}) != nil:
			return "an address or a gateway that the host gave it"
		case slices.ContainsFunc(p.dropped, isUsable) && !slices.ContainsFunc(now.addresses, isUsable):
			return "an IPv6 address from a router"
		case slices.ContainsFunc(p.resolverDNS, func(server netip.Addr) bool { return !slices.Contains(nameservers(), server) }):
			return "its DNS servers in systemd-resolved"
		}
		return ""
	})
}
