package lan

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/mdlayher/arp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

var guest = Host{protocol.MAC{2, 0, 0, 0, 0, 7}, netip.MustParseAddr("10.192.0.7")}

// transportOffset follows the Ethernet and IPv4 headers.
const transportOffset = 14 + 20

func udp(to string, port byte, payload []byte) []byte {
	return ipv4Frame(guest, Host{broadcast, netip.MustParseAddr(to)}, unix.IPPROTO_UDP, append([]byte{3: port, 7: 0}, payload...))
}

func dhcp(t testing.TB, kind dhcpv4.MessageType, modifiers ...dhcpv4.Modifier) []byte {
	request, err := dhcpv4.New(append(modifiers, dhcpv4.WithMessageType(kind), dhcpv4.WithHwAddr(guest.MAC[:]))...)
	require.NoError(t, err)
	return udp("255.255.255.255", dhcpv4.ServerPort, request.ToBytes())
}

func TestALeaseBelongsToItsClientOnEveryLink(t *testing.T) {
	ask := func(p *Peer, kind dhcpv4.MessageType, modifiers ...dhcpv4.Modifier) *dhcpv4.DHCPv4 {
		reply, err := dhcpv4.FromBytes(p.Receive(dhcp(t, kind, modifiers...))[transportOffset+udpHeaderLen:])
		require.NoError(t, err)
		return reply
	}
	var source, clone Peer
	offered := ask(&source, dhcpv4.MessageTypeDiscover).YourIPAddr
	assert.Zero(t, source.Lease(), "an offer is no lease")
	again, other := dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(offered)), dhcpv4.WithOption(dhcpv4.OptClientIdentifier([]byte("other")))
	assert.Equal(t, dhcpv4.MessageTypeAck, ask(&source, dhcpv4.MessageTypeRequest, again).MessageType())
	assert.Equal(t, Lease{"01020000000007", netip.MustParseAddr(offered.String())}, source.Lease())
	assert.True(t, Subnet.Contains(source.Lease().Address))

	assert.Equal(t, dhcpv4.MessageTypeNak, ask(&clone, dhcpv4.MessageTypeRequest, again, other).MessageType())
	assert.NotEqual(t, offered, ask(&clone, dhcpv4.MessageTypeDiscover, other).YourIPAddr)
	assert.Zero(t, clone.Lease())
	assert.Equal(t, dhcpv4.MessageTypeAck, ask(&clone, dhcpv4.MessageTypeRequest, dhcpv4.WithClientIP(offered)).MessageType())
	assert.Equal(t, source.Lease(), clone.Lease())
	assert.Contains(t, clone.Messages(), Message{DHCP, Host{guest.MAC, source.Lease().Address}})
}

func TestOnlyTheRouterAnswersARP(t *testing.T) {
	var p Peer
	assert.Equal(t, arpFrame(arp.OperationReply, Router, guest), p.Receive(Solicit(guest, Router.Address)))
	assert.Nil(t, p.Receive(Solicit(guest, Router.Address.Next())))
	assert.Nil(t, p.Receive(Solicit(guest, guest.Address)))
	assert.Equal(t, []Message{{ARPRequest, guest}, {Announcement, guest}}, p.Messages())
}

func TestAUnicastDatagramIsRefusedAtOnce(t *testing.T) {
	var p Peer
	query := udp("192.0.2.1", 53, nil)
	refusal := p.Receive(query)
	assert.Zero(t, checksum(refusal[14:transportOffset]))
	assert.Equal(t, []byte{3, 3}, refusal[transportOffset:][:2])
	assert.Equal(t, query[14:transportOffset+udpHeaderLen], refusal[transportOffset+8:])
	for _, many := range []string{"224.0.0.251", "255.255.255.255", "10.223.255.255"} {
		assert.Nil(t, p.Receive(udp(many, 53, nil)), many)
	}
}

func advertisement(to string) []byte {
	frame := Solicit(guest, netip.MustParseAddr("fd00::7"))
	frame[14+40] = 136
	copy(frame[14+24:], net.ParseIP(to))
	return frame
}

func TestOnlyAnAdvertisementToAllIsAnAnnouncement(t *testing.T) {
	for to, kind := range map[string]Kind{"ff02::1": Announcement, "fe80::1": Answer} {
		var p Peer
		p.Receive(advertisement(to))
		assert.Equal(t, Message{kind, Host{guest.MAC, netip.MustParseAddr("fd00::7")}}, p.Messages()[1])
	}
}

func FuzzReceive(f *testing.F) {
	syn := ipv4Frame(guest, Router, unix.IPPROTO_TCP, []byte{3: 9, 12: 5 << 4, 13: flagSYN, 19: 0})
	for _, frame := range [][]byte{syn, dhcp(f, dhcpv4.MessageTypeRequest), udp("192.0.2.1", 53, nil), Solicit(guest, Router.Address), advertisement("ff02::1")} {
		f.Add(frame)
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		var p Peer
		if reply := p.Receive(slices.Clone(frame)); reply != nil {
			require.Equal(t, Router.MAC[:], reply[6:12])
			require.NotEmpty(t, p.Messages())
		}
	})
}
