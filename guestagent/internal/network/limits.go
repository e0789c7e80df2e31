package network

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/clonecheck/clonecheck/guestagent/internal/network/client"
	"github.com/clonecheck/clonecheck/guestagent/internal/process"
)

// unfit is the error for a guest whose clones would be on their link as the source.
func unfit(cause error) error {
	return fmt.Errorf("%w: remove it in a pre-snapshot hook, or boot with clonecheck.without=network and repair the network in a hook", cause)
}

// findClients gives each port its DHCP clients, and fails if the agent cannot control one.
func (g *Guest) findClients() (err error) {
	if !slices.ContainsFunc(g.ports, mayHaveClient) {
		return nil
	}
	if g.clients, err = client.Find(g.homes); err != nil {
		return err
	}
	return g.each(func(p *port) error {
		p.adopt(g.clients)
		if stranger := p.findClient((*client.Daemon).IsStranger); stranger != nil {
			return unfit(fmt.Errorf("the agent cannot control %s, which would keep the source's lease", stranger))
		}
		return nil
	})
}

// checkLimits fails if a repair would leave a part of the source's identity on a link.
func (g *Guest) checkLimits() error {
	if err := g.findClients(); err != nil {
		return err
	}
	if len(g.clients) == 0 && slices.ContainsFunc(g.ports, isActive) {
		if err := checkClientPorts(); err != nil {
			return err
		}
	}
	if err := g.each((*port).checkStacked); err != nil {
		return err
	}
	return g.everywhere(g.checkContainer)
}

func isClientPort(s socket) bool {
	const dhcp, dhcp6 = 68, 546
	return !s.isTCP() && (s.local.Port() == dhcp || s.local.Port() == dhcp6)
}

// checkClientPorts finds a DHCP client whose name the agent does not know.
func checkClientPorts() error {
	sockets, err := listSockets()
	if err != nil {
		return err
	}
	return eachOwner(slices.DeleteFunc(sockets, func(s socket) bool { return !isClientPort(s) }), func(pid, _ int, _ socket) error {
		return unfit(fmt.Errorf("the agent cannot control the DHCP client in %s, which would keep the source's lease", process.Describe(pid)))
	})
}

// checkStacked fails if addresses on the port's link can belong to another device than its last link.
func (p *port) checkStacked() error {
	for _, link := range append([]netlink.Link{p.top()}, p.stacked...) {
		if link.Attrs().MasterIndex == 0 {
			continue
		}
		master, err := netlink.LinkByIndex(link.Attrs().MasterIndex)
		if err != nil {
			return err
		}
		if master.Type() != "vrf" {
			return unfit(fmt.Errorf("the agent cannot renew %s, the %s that has %s as a member", master.Attrs().Name, master.Type(), link.Attrs().Name))
		}
	}
	for _, link := range p.stacked {
		now, err := readState(link)
		if err != nil {
			return err
		}
		for _, address := range now.addresses {
			if !isLinkLocal6(address) {
				return unfit(fmt.Errorf("the agent cannot renew %s, a %s with the address %s", link.Attrs().Name, link.Type(), address.IP))
			}
		}
	}
	return nil
}

// checkContainer fails for one that is on a link under a MAC or an address of its own.
func (g *Guest) checkContainer(n namespace) error {
	if n.file == nil {
		return nil
	}
	links, err := dump(netlink.LinkList)
	for _, link := range links {
		at, isExposed := link.Attrs(), isNIC(link)
		// The parent of these is in another namespace, and that of a veth is its peer.
		switch link.Type() {
		case "macvlan", "ipvlan", "vlan":
			isExposed = at.NetNsID >= 0 && slices.ContainsFunc(g.ports, func(p *port) bool { return p.has(at.ParentIndex) })
		case "veth":
			isExposed = at.NetNsID >= 0 && slices.ContainsFunc(g.ports, func(p *port) bool {
				return slices.ContainsFunc(p.members, func(m netlink.Link) bool {
					return m.Attrs().Index == at.ParentIndex && m.Attrs().ParentIndex == at.Index
				})
			})
		}
		if isExposed && isUp(link) {
			err = errors.Join(err, unfit(fmt.Errorf("the agent cannot renew %s, by which %s is on the guest's link", at.Name, process.Describe(n.pid))))
		}
	}
	return err
}
