// Package network is the real repair.Network. It changes the NICs of the machine that it runs on, as root, so only a
// guest's agent may construct one. docs/network.md describes what it does.
package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/network/client"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
)

// Guest is the NICs of the agent's network namespace. It lives as long as the process.
type Guest struct {
	generation func() (protocol.Generation, error)
	// origins is what is known of the addresses that the kernel shows as permanent.
	origins map[netip.Addr]origin
	// homes is where the DHCP clients ran before the freeze, which moves processes.
	homes client.Homes

	// The other fields last from Hold until Release or Await.
	ports      []*port
	namespaces []namespace
	identity   string
	clients    []*client.Daemon
}

// New changes nothing yet. generation reads the ID from its device, if the guest has one.
func New(generation func() (protocol.Generation, error)) *Guest {
	return &Guest{generation: generation, origins: map[netip.Addr]origin{}}
}

func note(ctx context.Context, format string, arguments ...any) {
	repair.Note(ctx, protocol.StepNetwork, fmt.Sprintf(format, arguments...))
}

// each stops at the first port that fails, and names it.
func (g *Guest) each(work func(*port) error) error {
	for _, p := range g.ports {
		if err := work(p); err != nil {
			return fmt.Errorf("%s: %w", p.name(), err)
		}
	}
	return nil
}

func isActive(p *port) bool { return p.active }

// mayHaveClient is also true for a port whose client is still asking for its first address.
func mayHaveClient(p *port) bool { return p.active || isUp(p.nic()) }

// Plan implements repair.Network. It learns which addresses are leases, so that no clone waits to find out.
func (g *Guest) Plan(ctx context.Context) error {
	ports, err := findPorts()
	if err != nil || !slices.ContainsFunc(ports, mayHaveClient) {
		return err
	}
	// This has the kernel load the modules that a clone needs.
	_, _ = netlink.SocketDiagTCP(unix.AF_INET)
	daemons, err := client.Find(nil)
	if err != nil {
		return err
	}
	if g.homes, err = client.FindHomes(ctx, daemons); err != nil {
		return err
	}
	for _, p := range ports {
		p.adopt(daemons)
		if err := g.findLease(ctx, p); err != nil {
			return fmt.Errorf("%s: %w", p.name(), err)
		}
	}
	return nil
}

// Hold implements repair.Network.
func (g *Guest) Hold(context.Context) (nics []protocol.NIC, err error) {
	if g.ports == nil {
		if g.ports, err = findPorts(); err != nil {
			return nil, err
		}
	}
	closeAll(g.namespaces)
	if g.namespaces, err = findNamespaces(); err != nil {
		return nil, err
	}
	if err := g.checkLimits(); err != nil {
		return nil, err
	}
	g.identity = g.readIdentity()
	err = g.each(func(p *port) error {
		if p.gate == open {
			p.device = findDevice(p)
		}
		nics = append(nics, p.describe(p.saved))
		return p.silence()
	})
	return nics, err
}

// Release implements repair.Network.
func (g *Guest) Release(ctx context.Context) (err error) {
	for _, p := range g.ports {
		if failure := p.resume(ctx); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", p.name(), failure))
		}
	}
	g.forget()
	return err
}

func (g *Guest) forget() {
	closeAll(g.namespaces)
	g.ports, g.namespaces, g.clients = nil, nil, nil
}

// Repair implements repair.Network. Every active NIC is silent while the source's connections end, so that their resets
// reach no peer.
func (g *Guest) Repair(ctx context.Context, order []protocol.NIC) ([]protocol.NIC, error) {
	if err := g.assign(order); err != nil {
		return nil, err
	}
	if err := g.each((*port).strip); err != nil {
		return nil, err
	}
	if err := g.endConnections(ctx); err != nil {
		return nil, err
	}
	if err := g.each(func(p *port) error { return g.renewMAC(ctx, p) }); err != nil {
		return nil, err
	}
	if err := g.renewSecrets(ctx); err != nil {
		return nil, err
	}
	if err := g.each(func(p *port) error { return p.raise(ctx) }); err != nil {
		return nil, err
	}
	if err := g.each(func(p *port) error { return g.configure(ctx, p) }); err != nil {
		return nil, err
	}
	if err := g.setDNS(); err != nil {
		return nil, err
	}
	if err := g.each((*port).instructClients); err != nil {
		return nil, err
	}
	g.noteStranded(ctx)
	return g.describe()
}

// assign gives each port its order and its clients, and decides which addresses it loses.
func (g *Guest) assign(order []protocol.NIC) error {
	for _, p := range g.ports {
		if at := slices.IndexFunc(order, func(nic protocol.NIC) bool { return nic.Name == p.name() }); at >= 0 {
			p.order = order[at]
			p.active = p.active || len(p.order.Addresses) > 0
		}
	}
	// A client that is not held may have started since the prepare.
	if err := g.findClients(); err != nil {
		return err
	}
	return g.each(func(p *port) error {
		if p.leader != nil && len(p.order.Addresses) > 0 {
			return fmt.Errorf("its addresses are those of %s, so give them to %s", p.top().Attrs().Name, p.leader.name())
		}
		for _, daemon := range p.clients {
			// It may not be held, and would answer the changes below with the source's lease.
			daemon.Pause()
		}
		g.sortAddresses(p)
		return nil
	})
}

// Commit implements repair.Network. It comes after the hooks, which may have replaced a static address.
func (g *Guest) Commit(ctx context.Context) error {
	if err := g.each((*port).claim); err != nil {
		return err
	}
	for _, daemon := range g.clients {
		if err := daemon.Kill(ctx); err != nil {
			return err
		}
	}
	return g.each((*port).watchLease)
}

// HandsOver says whether a DHCP client is still to take over a lease. Some remove the address until they have.
func (g *Guest) HandsOver() bool {
	return slices.ContainsFunc(g.ports, func(p *port) bool { return p.confirmed != nil })
}

// HandOver starts the clients that systemd does not, and returns once each holds the clone's lease. It follows the thaw.
func (g *Guest) HandOver(ctx context.Context) error {
	for _, daemon := range g.clients {
		if err := daemon.Start(ctx); err != nil {
			return err
		}
	}
	g.clients = nil
	return g.each(func(p *port) error { return p.awaitClient(ctx) })
}

// Await implements repair.Network.
func (g *Guest) Await(ctx context.Context) ([]protocol.NIC, error) {
	defer g.forget()
	if err := g.HandOver(ctx); err != nil {
		return nil, err
	}
	if err := g.each(func(p *port) error { return p.awaitAddresses(ctx) }); err != nil {
		return nil, err
	}
	return g.describe()
}

// describe returns the NICs as the kernel now has them, if they are the clone's own.
func (g *Guest) describe() (nics []protocol.NIC, err error) {
	err = g.each(func(p *port) error {
		now, err := p.look()
		if err != nil {
			return err
		}
		nics = append(nics, p.describe(now))
		return g.verify(p, now)
	})
	return nics, err
}
