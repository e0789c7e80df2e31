package network

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// verify fails if a port has a MAC or an address of the source's for no reason. It trusts no judgement of which ports
// needed a repair, and it comes last, since a hook or a network manager can put either back.
func (g *Guest) verify(p *port, now state) error {
	for i, link := range p.links {
		if mac := link.Attrs().HardwareAddr; bytes.Equal(mac, p.sourceMACs[i]) && !g.isGivenMAC(mac) {
			return fmt.Errorf("%s has the source's MAC %s after its repair", link.Attrs().Name, mac)
		}
	}
	for _, address := range p.saved.addresses {
		ip := addrOf(address.IP)
		isMeant := slices.ContainsFunc(g.ports, func(other *port) bool { return other.isMeantToHave(ip) })
		if isUp(p.top()) && contains(now.addresses, ip) && !isMeant && !g.comesAgain(p, address) {
			return fmt.Errorf("it has the source's address %s after its repair", ip)
		}
	}
	return nil
}

func (g *Guest) isGivenMAC(mac net.HardwareAddr) bool {
	return slices.ContainsFunc(g.ports, func(p *port) bool { return bytes.Equal(p.order.MAC[:], mac) })
}

func (p *port) isOrdered(ip netip.Addr) bool {
	return slices.ContainsFunc(p.order.Addresses, func(given netip.Prefix) bool { return given.Addr() == ip })
}

func (p *port) isMeantToHave(ip netip.Addr) bool {
	return p.isOrdered(ip) || contains(p.kept, ip) || p.lease.address.Addr() == ip
}

// comesAgain says whether a clone may rightly be configured with an automatic IPv6 address of its source. That is so if the
// host gave it the source's MAC, or if a person or a DHCPv6 server chose the interface ID, as in fe80::1.
func (g *Guest) comesAgain(p *port, address netlink.Addr) bool {
	if is4(address) || isPermanent(address) && !isLinkLocal6(address) && !p.isSLAAC(address) {
		return false
	}
	return g.isGivenMAC(p.sourceMACs[len(p.links)-1]) || [4]byte(address.IP[8:12]) == [4]byte{}
}
