package lan

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/mdlayher/ethernet"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

const udpHeaderLen = 8

var be = binary.BigEndian

func (p *Peer) receiveIPv4(mac protocol.MAC, packet []byte) []byte {
	header, err := ipv4.ParseHeader(packet)
	if err != nil || header.Len < ipv4.HeaderLen || header.TotalLen < header.Len || header.TotalLen > len(packet) {
		p.record(Frame, Host{MAC: mac})
		return nil
	}
	from, to := Host{mac, netip.AddrFrom4([4]byte(header.Src.To4()))}, netip.AddrFrom4([4]byte(header.Dst.To4()))
	payload := packet[header.Len:header.TotalLen]
	// A later fragment has no ports.
	hasPorts := header.FragOff == 0 && len(payload) >= udpHeaderLen
	switch {
	case hasPorts && header.Protocol == unix.IPPROTO_UDP && be.Uint16(payload[2:]) == dhcpv4.ServerPort:
		p.record(DHCP, from)
		return p.serveDHCP(payload[udpHeaderLen:])
	case hasPorts && header.Protocol == unix.IPPROTO_TCP:
		if p.record(TCP, from); netip.AddrPortFrom(to, be.Uint16(payload[2:])) == Sink {
			return p.serveSink(from, payload)
		}
	default:
		if p.record(Packet, from); !hasPorts || header.Protocol != unix.IPPROTO_UDP {
			return nil
		}
	}
	if !to.IsGlobalUnicast() && !to.IsLinkLocalUnicast() || Subnet.Contains(to) && !Subnet.Contains(to.Next()) {
		return nil
	}
	// Of the codes of RFC 792, only this one ends a connect and a DNS query at once. Without it each would time out.
	const portUnreachable = 3
	refusal, _ := (&icmp.Message{ // It fails only for a type that it does not know.
		Type: ipv4.ICMPTypeDestinationUnreachable, Code: portUnreachable, Body: &icmp.DstUnreach{Data: packet[:header.Len+udpHeaderLen]},
	}).Marshal(nil)
	return ipv4Frame(Router, from, unix.IPPROTO_ICMP, refusal)
}

func ipv4Frame(from, to Host, transport int, payload []byte) []byte {
	header, _ := (&ipv4.Header{ // It fails only without a destination.
		Version: ipv4.Version, Len: ipv4.HeaderLen, TotalLen: ipv4.HeaderLen + len(payload), TTL: 64, Protocol: transport,
		Src: from.Address.AsSlice(), Dst: to.Address.AsSlice(),
	}).Marshal()
	be.PutUint16(header[10:], checksum(header))
	return ethernetFrame(from.MAC, to.MAC, ethernet.EtherTypeIPv4, slices.Concat(header, payload))
}

// checksum is that of RFC 1071, for an even number of bytes.
func checksum(data []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(data, 2) {
		sum += uint32(be.Uint16(word))
	}
	sum = sum>>16 + sum&0xffff
	return ^uint16(sum + sum>>16)
}
