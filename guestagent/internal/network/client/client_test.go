package client

// These tests touch no process and no file.

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	leased = Settings{Link: Link{Name: "eth0"}, Lease: netip.MustParseAddr("10.0.0.7")}
	given  = Settings{
		Link: Link{Name: "eth0"},
		IPv4: Family{Given: true, Addresses: []netip.Prefix{netip.MustParsePrefix("10.0.0.7/24")}, Gateway: netip.MustParseAddr("10.0.0.2"), Metric: 100},
		DNS:  []netip.Addr{netip.MustParseAddr("10.0.0.53"), netip.MustParseAddr("fd00::53")},
	}
)

func TestEachClientIsRecognised(t *testing.T) {
	for command, want := range map[string]struct {
		name       string
		foreground bool
		servesEth1 bool
	}{
		"/sbin/udhcpc -b -R -p /run/udhcpc.pid":                     {"udhcpc", false, false},
		"/bin/busybox udhcpc -Sfieth1":                              {"udhcpc", true, true},
		"udhcpc6 --interface=eth1 -s -f":                            {"udhcpc6", false, true},
		"dhclient -4 -v -i -pf /run/dhclient.eth1.pid -e eth1 eth0": {"dhclient", false, false},
		"dhclient -d":        {"dhclient", true, true},
		"dhcpcd: eth0 [ip4]": {"dhcpcd", false, true},
	} {
		d := recognise(strings.Fields(command))
		require.NotNil(t, d, command)
		assert.Equal(t, want.name, d.name, command)
		assert.Equal(t, want.foreground, d.foreground, command)
		assert.Equal(t, want.servesEth1, d.Serves(Link{Name: "eth1"}), command)
	}
	assert.Nil(t, recognise([]string{"less", "udhcpc"}))
	assert.Nil(t, recognise([]string{""}))
}

func TestUdhcpcStartsWithNothingOfItsSource(t *testing.T) {
	words := strings.Fields("-RnC -a500 -x hostname:source -x0x3d:00aa --request 10.0.0.5 --fqdn=source -x lease:60 --syslog")
	u := parseUdhcpc([]string{"udhcpc"}, words, false)
	u.renew(leased, "web-1")
	assert.Equal(t, "udhcpc -R -n -a500 -x hostname:web-1 -F web-1 -x lease:60 --syslog -r 10.0.0.7", strings.Join(u.arguments(), " "))
	u.renew(given, "web-1")
	assert.Nil(t, u.arguments())
}

func TestDhclientLeavesAnInterfaceWithGivenAddresses(t *testing.T) {
	d := parseDhclient(strings.Fields("dhclient eth0 -lf leases eth1"))
	d.static = []string{"eth0"}
	assert.Equal(t, strings.Fields("dhclient -lf leases eth1"), d.arguments())
	d.static = []string{"eth0", "eth1"}
	assert.Nil(t, d.arguments())

	// With no interface it would take all again.
	d = parseDhclient([]string{"dhclient"})
	d.static = []string{"eth0"}
	assert.Nil(t, d.arguments())
}

func TestDhclientsConfigurationGetsOneLine(t *testing.T) {
	const own = `send dhcp-client-identifier "source";`
	first := renewDhclientConf(own, given)
	assert.Contains(t, first, "supersede domain-name-servers 10.0.0.53;")
	assert.Equal(t, own+"\ninterface \"eth0\" { send dhcp-client-identifier = hardware; } # clonecheck-agent: eth0\n", renewDhclientConf(first, leased))
}

const networkOfSource = `[Match]
MACAddress=52:54:00:00:00:10
[Link]
MACAddress=52:54:00:00:00:10
MTUBytes=1400
[Network]
DHCP=yes
Address=10.0.0.5/24
Address=fd00::5/64
Gateway=10.0.0.1
Domains=one \
# A comment
  two
[Address]
Address=10.0.0.6/24
[Route]
Gateway=10.0.0.1
[Route]
Destination=172.30.0.0/16
Gateway=10.0.0.9
PreferredSource=10.0.0.5
[DHCP]
DUIDRawData=00:01
`

func TestNetworkdsFileKeepsAllButTheSourcesIdentity(t *testing.T) {
	const want = `[Match]
Name=eth0
[Link]
MTUBytes=1400
[Network]
Address=fd00::5/64
Domains=one  two
DHCP=ipv6
KeepConfiguration=static
DNS=10.0.0.53 fd00::53
[Route]
Destination=172.30.0.0/16
Gateway=10.0.0.9
[DHCPv4]
ClientIdentifier=mac
UseDNS=no
[DHCPv6]
DUIDType=link-layer
UseDNS=no
[Address]
Address=10.0.0.7/24
DuplicateAddressDetection=none
[Route]
Gateway=10.0.0.2
Metric=100
GatewayOnLink=false
[IPv6AcceptRA]
UseDNS=no
`
	assert.Equal(t, want, renewNetwork(parseINI(networkOfSource, true), given).String())
	assert.Equal(t, want, renewNetwork(parseINI("\ufeff"+strings.ReplaceAll(networkOfSource, "\n", "\r\n"), true), given).String())

	file := renewNetwork(parseINI(networkOfSource, true), leased)
	assert.Equal(t, "yes", file.get("Network", "DHCP"))
	assert.Equal(t, "10.0.0.6/24", file.get("Address", "Address"))
	assert.NotContains(t, file.String(), "52:54")
}

func TestNetworkManagersProfileKeepsAllButTheSourcesIdentity(t *testing.T) {
	const profile = `[connection]
uuid=1
[802-3-ethernet]
mac-address=52:54:00:00:00:10
mtu=1400
[ipv4]
method=auto
address2=10.0.0.5/24,10.0.0.1
dhcp-client-id=source
[ipv6]
method=disabled
`
	assert.Equal(t, `[connection]
uuid=1
interface-name=eth0
[802-3-ethernet]
mtu=1400
cloned-mac-address=preserve
[ipv4]
dhcp-client-id=mac
method=manual
address1=10.0.0.7/24
gateway=10.0.0.2
route-metric=100
ignore-auto-dns=true
dns=10.0.0.53
[ipv6]
method=disabled
dhcp-duid=ll
`, renewProfile(parseINI(profile, false), given).String())
}

func FuzzINI(f *testing.F) {
	f.Add(networkOfSource)
	f.Fuzz(func(t *testing.T, text string) {
		assert.Equal(t, "eth0", renewNetwork(parseINI(text, true), given).get("Match", "Name"))
		assert.Equal(t, "manual", renewProfile(parseINI(text, false), given).get("ipv4", "method"))
	})
}

func FuzzCommandLine(f *testing.F) {
	f.Add("-fqi eth0 -a -x hostname:a --request")
	f.Fuzz(func(t *testing.T, line string) {
		words := strings.Split(line, " ")
		u := parseUdhcpc([]string{"udhcpc"}, words, false)
		u.renew(leased, "web-1")
		assert.True(t, strings.HasSuffix(strings.Join(u.arguments(), " "), " -r 10.0.0.7"))
		assert.Len(t, parseDhclient(append([]string{"dhclient"}, words...)).arguments(), len(words)+1)
		recognise(words)
	})
}
