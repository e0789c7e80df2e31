package lan

import (
	"net/netip"
	"slices"

	"github.com/mdlayher/ethernet"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// These are of the neighbour solicitations and advertisements of RFC 4861, sections 4.3 and 4.4.
const (
	targetOffset, optionsOffset = 8, 24
	// hopLimit proves that no router has passed the message on.
	hopLimit = 255
)

func (p *Peer) receiveIPv6(mac protocol.MAC, packet []byte) {
	header, err := ipv6.ParseHeader(packet)
	if err != nil {
		p.record(Frame, Host{MAC: mac})
		return
	}
	p.record(Packet, Host{mac, netip.AddrFrom16([16]byte(header.Src))})
	message := packet[ipv6.HeaderLen:]
	if header.NextHeader != unix.IPPROTO_ICMPV6 || header.HopLimit != hopLimit || len(message) < optionsOffset ||
		ipv6.ICMPType(message[0]) != ipv6.ICMPTypeNeighborAdvertisement {
		return
	}
	kind := Answer
	if header.Dst.IsMulticast() {
		kind = Announcement
	}
	p.record(kind, Host{mac, netip.AddrFrom16([16]byte(message[targetOffset:]))})
}

func neighbourSolicitation(from protocol.MAC, target netip.Addr) []byte {
	const optionSourceLinkAddress = 1
	source, tail := append([]byte{0: 0xfe, 1: 0x80, 9: 0}, from[:]...), target.AsSlice()[13:]
	// This is the solicited-node address of RFC 4291, and its MAC that of RFC 2464.
	group := append([]byte{0: 0xff, 1: 2, 11: 1, 12: 0xff}, tail...)
	message, _ := (&icmp.Message{ // It fails only for a type that it does not know.
		Type: ipv6.ICMPTypeNeighborSolicitation,
		Body: &icmp.RawBody{Data: slices.Concat(make([]byte, 4), target.AsSlice(), []byte{optionSourceLinkAddress, 1}, from[:])},
	}).Marshal(icmp.IPv6PseudoHeader(source, group))
	header := []byte{0: ipv6.Version << 4, 5: byte(len(message)), 6: unix.IPPROTO_ICMPV6, 7: hopLimit}
	return ethernetFrame(from, protocol.MAC{0x33, 0x33, 0xff, tail[0], tail[1], tail[2]}, ethernet.EtherTypeIPv6, slices.Concat(header, source, group, message))
}
