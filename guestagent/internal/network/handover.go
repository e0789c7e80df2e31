package network

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/network/client"
)

func clientsName(link netlink.Link) client.Link {
	return client.Link{Name: link.Attrs().Name, Index: link.Attrs().Index}
}

// adopt picks the daemons that serve the port. Any of them makes it active.
func (p *port) adopt(daemons []*client.Daemon) {
	p.clients = slices.DeleteFunc(slices.Clone(daemons), func(daemon *client.Daemon) bool {
		return !mayHaveClient(p) || !slices.ContainsFunc(p.links, func(link netlink.Link) bool { return daemon.Serves(clientsName(link)) })
	})
	p.active = p.active || len(p.clients) > 0
	p.keeper = p.findClient(func(daemon *client.Daemon) bool { return daemon.DoesIPv4() && daemon.Serves(clientsName(p.top())) })
}

func (p *port) findClient(fits func(*client.Daemon) bool) *client.Daemon {
	if at := slices.IndexFunc(p.clients, fits); at >= 0 {
		return p.clients[at]
	}
	return nil
}

func (p *port) manager() *client.Daemon { return p.findClient((*client.Daemon).IsManager) }

// instructClients has each daemon take up the port as it is now, once it starts again.
func (p *port) instructClients() error {
	if len(p.clients) == 0 {
		return nil
	}
	now, err := readState(p.top())
	if err != nil {
		return err
	}
	for _, link := range p.links {
		settings := client.Settings{Link: clientsName(link), Member: link != p.top()}
		if !settings.Member {
			if p.leader != nil {
				continue
			}
			p.fill(&settings, now)
		}
		for _, daemon := range p.clients {
			if daemon.Serves(settings.Link) {
				if err := daemon.Instruct(settings); err != nil {
					return fmt.Errorf("configuring %s: %w", daemon, err)
				}
			}
		}
	}
	return nil
}

func (p *port) fill(settings *client.Settings, now state) {
	settings.Lease, settings.DNS = p.lease.address.Addr(), p.order.DNS
	if p.isGiven(netlink.FAMILY_V4) && len(settings.DNS) == 0 {
		settings.UsualDNS = nameservers()
	}
	for family, into := range map[int]*client.Family{netlink.FAMILY_V4: &settings.IPv4, netlink.FAMILY_V6: &settings.IPv6} {
		// Plain assignments would compile to a SETGE to memory, which QEMU 7.2's TCG gets wrong if the store faults.
		if p.isGiven(family) {
			into.Given = true
		}
		if slices.Contains(p.order.Gateways, p.gateway(family)) {
			into.GatewayGiven = true
		}
		for _, address := range now.addresses {
			ip := addrOf(address.IP)
			if familyOf(ip) == family && (p.isOrdered(ip) || contains(p.kept, ip)) {
				into.Addresses = append(into.Addresses, prefixOf(address.IPNet))
			}
		}
		if route := now.defaultRoute(family); route != nil && route.Protocol != unix.RTPROT_RA {
			into.Gateway, into.Metric, into.OnLink = addrOf(route.Gw), route.Priority, route.Flags&unix.RTNH_F_ONLINK != 0
		}
	}
}

// watchLease listens for the server's answer to the client that starts after the thaw. All four clients show that alike.
func (p *port) watchLease() error {
	if p.leased == nil || p.keeper == nil || !p.keeper.Restarts() {
		return nil
	}
	conn, err := listenDHCP(p.top())
	if err != nil {
		return err
	}
	confirmed, mac := make(chan netip.Addr, 1), p.mac()
	p.confirmed = confirmed
	go func() {
		defer conn.Close()
		for buffer := make([]byte, nclient4.MaxMessageSize); ; {
			n, _, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			message, err := dhcpv4.FromBytes(buffer[:n])
			if err == nil && message.MessageType() == dhcpv4.MessageTypeAck && bytes.Equal(message.ClientHWAddr, mac) {
				confirmed <- addrOf(message.YourIPAddr)
				return
			}
		}
	}()
	return nil
}

func (p *port) awaitClient(ctx context.Context) error {
	if p.confirmed == nil {
		return nil
	}
	keeper, address := p.keeper, p.lease.address.Addr()
	select {
	case granted := <-p.confirmed:
		if granted != address {
			return fmt.Errorf("%s was granted %s, and not the clone's %s: have it send the MAC as its client identifier", keeper, granted, address)
		}
	case <-ctx.Done():
		return fmt.Errorf("%s did not take over the lease of %s: %w", keeper, address, context.Cause(ctx))
	}
	p.confirmed = nil
	return p.await(ctx, func(now state) string {
		switch {
		case !keeper.HasApplied(clientsName(p.top())), !contains(now.addresses, address):
			return fmt.Sprintf("the address %s, which %s was granted", address, keeper)
		case p.gateway(netlink.FAMILY_V4).IsValid() && now.defaultRoute(netlink.FAMILY_V4) == nil:
			return fmt.Sprintf("the gateway that %s was granted", keeper)
		}
		return ""
	})
}
