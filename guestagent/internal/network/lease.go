package network

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/mdlayher/packet"
	"github.com/vishvananda/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	// offerTimeout is what a prepare spends, once, on a static address. A server offers a lease that it has granted at once.
	offerTimeout = time.Second
	// leaseTimeout allows for a server that first pings the address, as dnsmasq does for 3 s.
	leaseTimeout = 30 * time.Second
	// firstRetry doubles with each retransmission.
	firstRetry = 250 * time.Millisecond
)

// origin is where an address came from.
type origin struct {
	leased bool
	// setsDNS is set if the guest uses the lease's DNS servers, though no daemon keeps it.
	setsDNS bool
}

// lease is what a DHCP server granted.
type lease struct {
	address netip.Prefix
	seconds int
	router  netip.Addr
	// routes is option 121 without its default route.
	routes []*dhcpv4.Route
	dns    []netip.Addr
}

// findLease records the origin of a port's IPv4 addresses. A client that has exited leaves no sign, so the server is asked.
func (g *Guest) findLease(ctx context.Context, p *port) error {
	var unknown []netlink.Addr
	for _, address := range p.saved.addresses {
		if _, known := g.origins[addrOf(address.IP)]; is4(address) && !known {
			unknown = append(unknown, address)
		}
	}
	if !p.owns() || len(unknown) == 0 {
		return nil
	}
	if p.manager() != nil {
		// A lease that never expires shows only in its routes.
		for _, route := range p.saved.routes {
			if route.Protocol == unix.RTPROT_DHCP && route.Src != nil {
				g.origins[addrOf(route.Src)] = origin{leased: true}
			}
		}
		return nil
	}
	hasClient := p.keeper != nil
	var offered lease
	if !hasClient || len(unknown) > 1 {
		var err error
		if offered, err = findOffer(ctx, p.top(), unknown); err != nil {
			return err
		}
	}
	commandLine, _ := os.ReadFile("/proc/cmdline")
	if !offered.address.IsValid() && (hasClient || asksDHCP(string(commandLine), p.name())) &&
		!slices.ContainsFunc(p.saved.addresses, func(address netlink.Addr) bool {
			return is4(address) && (!isPermanent(address) || g.origins[addrOf(address.IP)].leased)
		}) {
		offered.address = prefixOf(unknown[0].IPNet)
	}
	inUse := nameservers()
	for _, address := range unknown {
		var found origin
		if found.leased = addrOf(address.IP) == offered.address.Addr(); found.leased {
			found.setsDNS = slices.ContainsFunc(offered.dns, func(server netip.Addr) bool { return slices.Contains(inUse, server) })
		}
		g.origins[addrOf(address.IP)] = found
	}
	return nil
}

// asksDHCP reads the parameter ip=. See Documentation/admin-guide/nfs/nfsroot.rst in Linux.
func asksDHCP(commandLine, name string) bool {
	return slices.ContainsFunc(strings.Fields(commandLine), func(word string) bool {
		value, found := strings.CutPrefix(word, "ip=")
		if fields := strings.Split(value, ":"); len(fields) >= 7 && fields[0] == "" && (fields[5] == "" || fields[5] == name) {
			value = fields[6]
		}
		return found && slices.Contains([]string{"dhcp", "on", "any"}, value)
	})
}

// findOffer returns the offer of one of the addresses, or none. It asks under both of the usual client identifiers.
func findOffer(ctx context.Context, link netlink.Link, addresses []netlink.Addr) (lease, error) {
	client, err := newClient(link)
	if err != nil {
		return lease{}, err
	}
	defer closeSoon(client)
	asking, cancel := context.WithTimeout(ctx, offerTimeout)
	defer cancel()
	identities := [][]dhcpv4.Modifier{{identify(link)}, nil}
	offers := make(chan lease, len(identities))
	for _, identity := range identities {
		go func() {
			var offered lease
			if offer, err := client.DiscoverOffer(asking, identity...); err == nil {
				offered, _ = readLease(offer)
			}
			offers <- offered
		}()
	}
	for range identities {
		if offered := <-offers; contains(addresses, offered.address.Addr()) {
			return offered, nil
		}
	}
	return lease{}, context.Cause(ctx)
}

// identify gives the client identifier that each DHCP client is made to use afterwards, so that it gets the same lease.
func identify(link netlink.Link) dhcpv4.Modifier {
	return dhcpv4.WithOption(dhcpv4.OptClientIdentifier(append([]byte{unix.ARPHRD_ETHER}, link.Attrs().HardwareAddr...)))
}

func requestLease(ctx context.Context, link netlink.Link) (lease, error) {
	client, err := newClient(link)
	if err != nil {
		return lease{}, err
	}
	defer closeSoon(client)
	timeout := leaseTimeout
	if deadline, ok := ctx.Deadline(); ok {
		// The host must still be listening when it is told the cause.
		timeout = min(timeout, time.Until(deadline)/10*9)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	name, _ := os.Hostname()
	for {
		granted, err := client.Request(ctx, identify(link), dhcpv4.WithOption(dhcpv4.OptHostName(name)),
			dhcpv4.WithRequestedOptions(dhcpv4.OptionClasslessStaticRoute))
		if err == nil {
			return readLease(granted.ACK)
		}
		// Another clone may have taken the address that both were offered.
		if _, refused := errors.AsType[*nclient4.ErrNak](err); !refused || ctx.Err() != nil {
			return lease{}, fmt.Errorf("the source's address is a lease, and no DHCP server granted the clone one: "+
				"run a server on its link, or give it an address: %w", err)
		}
		time.Sleep(firstRetry)
	}
}

func readLease(message *dhcpv4.DHCPv4) (lease, error) {
	address := addrOf(message.YourIPAddr)
	mask := message.SubnetMask()
	if mask == nil {
		mask = message.YourIPAddr.DefaultMask()
	}
	bits, _ := mask.Size()
	if !address.Is4() || !address.IsGlobalUnicast() && !address.IsLinkLocalUnicast() || bits == 0 {
		return lease{}, fmt.Errorf("the DHCP server granted %s with the mask %s, which no host can have", address, net.IP(mask))
	}
	granted := lease{address: netip.PrefixFrom(address, bits)}
	granted.seconds = int(message.IPAddressLeaseTime(math.MaxUint32*time.Second) / time.Second)
	// RFC 3442 has a client ignore the routers if there are classless routes.
	routes := message.ClasslessStaticRoute()
	if routers := message.Router(); len(routers) > 0 && len(routes) == 0 {
		granted.router = addrOf(routers[0])
	}
	for _, route := range routes {
		if prefixOf(route.Dest).Bits() == 0 {
			granted.router = addrOf(route.Router)
		} else {
			granted.routes = append(granted.routes, route)
		}
	}
	for _, server := range message.DNS() {
		granted.dns = append(granted.dns, addrOf(server))
	}
	return granted, nil
}

func newClient(link netlink.Link) (*nclient4.Client, error) {
	conn, err := listenDHCP(link)
	if err != nil {
		return nil, err
	}
	return nclient4.NewWithConn(conn, link.Attrs().HardwareAddr, nclient4.WithTimeout(firstRetry), nclient4.WithRetry(-1))
}

// listenDHCP needs no address. Its filter keeps other traffic from filling the socket.
func listenDHCP(link netlink.Link) (net.PacketConn, error) {
	const protocolOffset, portOffset = 9, 2
	filter, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: protocolOffset, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_UDP, SkipTrue: 4},
		bpf.LoadMemShift{},
		bpf.LoadIndirect{Off: portOffset, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: nclient4.ClientPort, SkipTrue: 1},
		bpf.RetConstant{Val: math.MaxUint16},
		bpf.RetConstant{},
	})
	if err != nil {
		return nil, err
	}
	conn, err := listen(link, unix.ETH_P_IP, filter)
	if err != nil {
		return nil, err
	}
	return nclient4.NewBroadcastUDPConn(conn, &net.UDPAddr{Port: nclient4.ClientPort}), nil
}

func listen(link netlink.Link, etherType int, filter []bpf.RawInstruction) (*packet.Conn, error) {
	at := link.Attrs()
	conn, err := packet.Listen(&net.Interface{Index: at.Index, Name: at.Name, MTU: at.MTU}, packet.Datagram, etherType, &packet.Config{Filter: filter})
	if err != nil {
		return nil, fmt.Errorf("opening a packet socket, which needs CONFIG_PACKET: %w", err)
	}
	return conn, nil
}

// closeSoon does not wait, since Linux closes a packet socket only after an RCU grace period.
func closeSoon(socket interface{ Close() error }) { go func() { _ = socket.Close() }() }
