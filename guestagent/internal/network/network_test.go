package network

// These tests touch no interface. harness/internal/howto and the cases of NET-2 run the rest in guests.

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

func attributes(name string, index, master, parent int) netlink.LinkAttrs {
	return netlink.LinkAttrs{
		Name: name, Index: index, MasterIndex: master, ParentIndex: parent, NetNsID: -1, EncapType: "ether", HardwareAddr: make(net.HardwareAddr, 6),
	}
}

func address(text string, flags int) netlink.Addr {
	return netlink.Addr{IPNet: netOf(netip.MustParsePrefix(text)), Flags: flags}
}

func route(to, via string, by netlink.RouteProtocol) netlink.Route {
	prefix := netip.MustParsePrefix(to)
	return netlink.Route{Family: familyOf(prefix.Addr()), Dst: netOf(prefix), Gw: net.ParseIP(via), Protocol: by, Table: unix.RT_TABLE_MAIN}
}

func activePort(saved state) *port {
	return &port{links: []netlink.Link{&netlink.Device{LinkAttrs: attributes("eth0", 2, 0, 0)}}, active: true, saved: saved}
}

func texts(addresses []netlink.Addr) (all []string) {
	for _, a := range addresses {
		all = append(all, a.IP.String())
	}
	return all
}

func TestOnlyNICsArePorts(t *testing.T) {
	ports := arrange([]netlink.Link{
		&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo", Index: 1, EncapType: "loopback", HardwareAddr: make(net.HardwareAddr, 6)}},
		&netlink.Device{LinkAttrs: attributes("eth0", 2, 4, 0)},
		&netlink.Device{LinkAttrs: attributes("eth1", 3, 4, 0)},
		&netlink.Bond{LinkAttrs: attributes("bond0", 4, 5, 0)},
		&netlink.Bridge{LinkAttrs: attributes("br0", 5, 0, 0)},
		&netlink.Device{LinkAttrs: attributes("eth2", 6, 0, 0)},
		&netlink.Device{LinkAttrs: attributes("vf", 7, 6, 0)},
		&netlink.Vlan{LinkAttrs: attributes("eth2.7", 8, 0, 6)},
		&netlink.Bridge{LinkAttrs: attributes("docker0", 9, 0, 0)},
		&netlink.Veth{LinkAttrs: attributes("veth0", 10, 9, 6)},
	})
	var found []string
	for _, p := range ports {
		found = append(found, fmt.Sprint(p.name(), " ", p.top().Attrs().Name, " ", p.leader != nil, " ", len(p.stacked)))
	}
	assert.Equal(t, []string{"eth0 br0 false 0", "eth1 br0 true 0", "eth2 eth2 false 1"}, found)
}

func TestACloneKeepsOnlyStaticAddressesThatNothingReplaces(t *testing.T) {
	const permanent, managed = unix.IFA_F_PERMANENT, unix.IFA_F_PERMANENT | unix.IFA_F_NOPREFIXROUTE
	saved := state{
		addresses: []netlink.Addr{
			address("10.0.0.5/24", permanent), address("10.0.0.6/24", permanent), address("fe80::5/64", permanent), address("fd01::5/64", managed),
			address("fd02::5/64", 0), address("fd03::5/64", managed|unix.IFA_F_MANAGETEMPADDR), address("fd04::5/64", managed),
		},
		routes: []netlink.Route{route("fd01::/64", "", unix.RTPROT_KERNEL), route("fd01::/64", "", unix.RTPROT_RA), route("fd04::/64", "", unix.RTPROT_RA)},
	}
	for given, want := range map[string]struct {
		kept   []string
		leases bool
	}{
		"fe80::7/64":  {[]string{"10.0.0.5", "fd01::5"}, true},
		"fd01::7/64":  {[]string{"10.0.0.5"}, true},
		"10.0.0.7/24": {[]string{"fd01::5"}, false},
	} {
		g, p := New(nil), activePort(saved)
		g.origins[netip.MustParseAddr("10.0.0.6")] = origin{leased: true}
		p.order.Addresses = []netip.Prefix{netip.MustParsePrefix(given)}
		g.sortAddresses(p)
		assert.Equal(t, want.kept, texts(p.kept), given)
		assert.Len(t, p.dropped, len(saved.addresses)-len(want.kept), given)
		assert.Equal(t, want.leases, p.leased != nil, given)
	}
}

func TestRoutesFollowTheNewGateway(t *testing.T) {
	old := address("10.0.0.5/24", 0)
	saved := state{addresses: []netlink.Addr{old}, routes: []netlink.Route{
		route("0.0.0.0/0", "10.0.0.1", unix.RTPROT_DHCP), route("10.0.0.0/24", "", unix.RTPROT_KERNEL), route("10.0.0.53/32", "", unix.RTPROT_DHCP),
		route("172.30.0.0/16", "10.0.0.1", unix.RTPROT_BOOT), route("172.31.0.0/16", "10.0.0.9", unix.RTPROT_BOOT), route("::/0", "fe80::1", unix.RTPROT_RA),
	}}
	saved.routes[0].Src = old.IP
	plan := func(p *port, now string) (routes []string) {
		New(nil).sortAddresses(p)
		for _, r := range p.planRoutes([]netlink.Addr{address(now, 0)}) {
			routes = append(routes, fmt.Sprint(r.Dst, " ", r.Gw, " ", r.Src, " ", r.Protocol, " ", r.ListFlags()))
		}
		return routes
	}

	leasing := activePort(saved)
	leasing.lease = lease{address: netip.MustParsePrefix("10.1.0.7/24"), router: netip.MustParseAddr("10.1.0.1")}
	assert.Equal(t, []string{
		"0.0.0.0/0 10.1.0.1 10.1.0.7 dhcp []", "172.30.0.0/16 10.1.0.1 <nil> boot []", "172.31.0.0/16 10.0.0.9 <nil> boot []",
	}, plan(leasing, "10.1.0.7/24"))

	given := activePort(saved)
	given.order = protocol.NIC{
		Addresses: []netip.Prefix{netip.MustParsePrefix("10.1.0.7/32")},
		Gateways:  []netip.Addr{netip.MustParseAddr("169.254.0.1"), netip.MustParseAddr("fe80::2")},
	}
	assert.Equal(t, []string{
		"0.0.0.0/0 169.254.0.1 <nil> static [onlink]", "172.30.0.0/16 169.254.0.1 <nil> boot [onlink]", "172.31.0.0/16 10.0.0.9 <nil> boot []",
		"::/0 fe80::2 <nil> static []",
	}, plan(given, "10.1.0.7/32"))

	// A second NIC must not take the default route from the first.
	second := activePort(state{addresses: saved.addresses})
	second.lease = leasing.lease
	assert.Empty(t, plan(second, "10.1.0.7/24"))
}

func TestOnlyConnectionsInsideTheGuestOutliveARepair(t *testing.T) {
	in := inside{netip.MustParseAddr("172.17.0.1"): true, netip.MustParseAddr("172.17.0.2"): true}
	for _, c := range []struct {
		protocol      uint8
		local, remote string
		outlives      bool
	}{
		{unix.IPPROTO_TCP, "127.0.0.1:1", "127.0.0.2:2", true},
		{unix.IPPROTO_TCP, "172.17.0.2:1", "172.17.0.1:2", true},
		{unix.IPPROTO_TCP, "10.0.0.5:80", "0.0.0.0:0", true},
		{unix.IPPROTO_TCP, "172.17.0.2:1", "192.0.2.1:2", false},
		{unix.IPPROTO_TCP, "10.0.0.5:80", "172.17.0.2:1", false},
		{unix.IPPROTO_UDP, "10.0.0.5:1", "192.0.2.1:2", true},
		{unix.IPPROTO_UDP, "[fd00::5]:1", "[fd00::1]:2", false},
	} {
		s := socket{protocol: c.protocol, local: netip.MustParseAddrPort(c.local), remote: netip.MustParseAddrPort(c.remote)}
		assert.Equal(t, c.outlives, in.outlives(s), "%v", c)
	}
}

func TestAMadeMACIsLocalUnicastAndItsOwn(t *testing.T) {
	seen := map[string]bool{}
	for i := range 100 {
		mac := makeMAC(fmt.Sprint(i/2), fmt.Sprint("eth", i%2))
		assert.Equal(t, byte(2), mac[0]&3)
		seen[mac.String()] = true
	}
	assert.Len(t, seen, 100)
}

func TestTheKernelsOwnDHCP(t *testing.T) {
	for parameter, asks := range map[string]bool{
		"ip=dhcp": true, "ip=::::web:eth0:dhcp": true, "ip=::::::on": true, "ip=:::::eth1:dhcp": false, "ip=off": false, "skip=dhcp": false,
		"ip=10.0.0.5::10.0.0.1:255.255.255.0::eth0:off": false, "dhcp": false,
	} {
		assert.Equal(t, asks, asksDHCP("quiet "+parameter+"\n", "eth0"), parameter)
	}
}

func TestClasslessRoutesReplaceTheRouter(t *testing.T) {
	message, err := dhcpv4.New(dhcpv4.WithYourIP(net.IPv4(10, 0, 0, 7)), dhcpv4.WithNetmask(net.CIDRMask(24, 32)), dhcpv4.WithLeaseTime(120),
		dhcpv4.WithRouter(net.IPv4(10, 0, 0, 1)), dhcpv4.WithOption(dhcpv4.OptClasslessStaticRoute(
			&dhcpv4.Route{Dest: netOf(netip.MustParsePrefix("0.0.0.0/0")), Router: net.IPv4(10, 0, 0, 2)},
			&dhcpv4.Route{Dest: netOf(netip.MustParsePrefix("10.1.0.0/16")), Router: net.IPv4(10, 0, 0, 3)})))
	require.NoError(t, err)
	granted, err := readLease(message)
	require.NoError(t, err)
	assert.Equal(t, "10.0.0.7/24 10.0.0.2 120 1", fmt.Sprint(granted.address, granted.router, granted.seconds, len(granted.routes)))

	message.YourIPAddr = net.IPv4zero
	_, err = readLease(message)
	assert.ErrorContains(t, err, "no host can have")
}

func TestTablesOfTheKernel(t *testing.T) {
	const ranges = "00100000-bfffffff : System RAM\nc0001000-c0001fff : LNRO0005:00\n  c0002000-c0002fff : LNRO0005:01 LNRO0005:01\n"
	assert.Equal(t, uint64(0xc0002000), findRange(ranges, "LNRO0005:01"))
	assert.Zero(t, findRange(ranges, "LNRO0005:02"))
	const groups = "2    eth0            1     0     3333ff000010\n3    eth1            1     0     01005e010203\n"
	assert.False(t, hasOwnGroups(groups, "eth0"))
	assert.True(t, hasOwnGroups(groups, "eth1"))
}

func FuzzText(f *testing.F) {
	f.Add("search example\r\nnameserver 10.0.0.1\r\n nameserver fe80::1%eth0\noptions ndots:2")
	f.Fuzz(func(t *testing.T, text string) {
		servers := []netip.Addr{netip.MustParseAddr("192.0.2.53"), netip.MustParseAddr("fd00::53")}
		replaced := replaceServers(text, servers)
		assert.Equal(t, servers, serversIn(replaced))
		assert.Equal(t, replaced, replaceServers(replaced, servers))
		asksDHCP(text, "eth0")
		findRange(text, "a")
		hasOwnGroups(text, "a")
	})
}

func FuzzBytes(f *testing.F) {
	sender := netip.MustParseAddr("10.0.0.7")
	f.Add(arpRequest(make(net.HardwareAddr, 6), sender, sender))
	f.Fuzz(func(t *testing.T, data []byte) {
		if mac, from := arpSender(data); from.IsValid() {
			assert.Equal(t, data[8:18], arpRequest(mac, from, from)[8:18])
		}
		fields, window := findCapabilities(slices.Concat(data, make([]byte, 256))[:256])
		assert.LessOrEqual(t, max(fields, window), 240)
		if message, err := dhcpv4.FromBytes(data); err == nil {
			_, _ = readLease(message)
		}
	})
}

func TestACloneIsNotReadyWithItsSourcesIdentity(t *testing.T) {
	const permanent = unix.IFA_F_PERMANENT
	source, own := protocol.MAC{2, 0, 0, 0, 0, 1}, protocol.MAC{2, 0, 0, 0, 0, 2}
	leased, static, linkLocal := address("10.0.0.5/24", 0), address("fd00::5/64", permanent), address("fe80::1:ff:fe00:1/64", permanent)
	chosen := address("fe80::1/64", permanent)
	for name, c := range map[string]struct {
		mac    protocol.MAC
		has    netlink.Addr
		edit   func(*port)
		refuse string
	}{
		"its own":                {own, address("10.0.0.6/24", 0), func(*port) {}, ""},
		"the source's MAC":       {source, address("10.0.0.6/24", 0), func(*port) {}, "source's MAC 02:00:00:00:00:01"},
		"that MAC, given":        {source, linkLocal, func(p *port) { p.order.MAC = source }, ""},
		"the source's lease":     {own, leased, func(*port) {}, "source's address 10.0.0.5"},
		"a port taken for idle":  {own, leased, func(p *port) { p.active = false }, "source's address 10.0.0.5"},
		"that lease, granted":    {own, leased, func(p *port) { p.lease.address = prefixOf(leased.IPNet) }, ""},
		"that address, given":    {own, leased, func(p *port) { p.order.Addresses = []netip.Prefix{prefixOf(leased.IPNet)} }, ""},
		"a static one, kept":     {own, static, func(p *port) { p.kept = []netlink.Addr{static} }, ""},
		"a static one, put back": {own, static, func(*port) {}, "source's address fd00::5"},
		"its link-local address": {own, linkLocal, func(*port) {}, "source's address fe80::1:ff:fe00:1"},
		"a chosen link-local":    {own, chosen, func(*port) {}, ""},
	} {
		nic := &netlink.Device{LinkAttrs: attributes("eth0", 2, 0, 0)}
		nic.HardwareAddr, nic.Flags = source[:], net.FlagUp
		g := &Guest{ports: arrange([]netlink.Link{nic})}
		p := g.ports[0]
		p.saved.addresses, p.active, nic.HardwareAddr = []netlink.Addr{leased, static, linkLocal, chosen}, true, c.mac[:]
		c.edit(p)
		if err := g.verify(p, state{addresses: []netlink.Addr{c.has}}); c.refuse == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, c.refuse, name)
		}
	}
}
