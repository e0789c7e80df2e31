// Package lan plays the other hosts on a guest's link: a router that serves DHCP, takes TCP connections on one port and
// refuses all else. It also records who has sent what. It only turns frames into frames, so nothing leaves the link.
package lan

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ethernet"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// Host is a MAC with one of its addresses.
type Host struct {
	MAC     protocol.MAC
	Address netip.Addr
}

var (
	// Subnet is private, as some servers demand, and apart from the defaults of Docker, Podman and Kubernetes.
	Subnet = netip.MustParsePrefix("10.192.0.0/11")
	// Router is also the DHCP server, and the DNS server that a lease names.
	Router = Host{protocol.MAC{2, 0, 0, 0, 0, 0xfe}, Subnet.Addr().Next()}
	// Sink acknowledges and discards what a TCP connection sends (RFC 863).
	Sink = netip.AddrPortFrom(Router.Address, 9)

	broadcast = protocol.MAC(ethernet.Broadcast)
)

// Kind is what a frame is.
type Kind string

// The kinds. An Announcement is a gratuitous ARP or an unsolicited neighbour advertisement, and an Answer is a
// solicited one.
const (
	Announcement Kind = "an announcement"
	Answer       Kind = "an answer to ARP or neighbour discovery"
	ARPRequest   Kind = "an ARP request"
	RARP         Kind = "a RARP request"
	DHCP         Kind = "a DHCP message"
	TCP          Kind = "a TCP segment"
	Packet       Kind = "an IP packet"
	Frame        Kind = "a frame"
)

// Message is a kind of frame, with a sender that one of its headers names. The address is zero if there is none.
type Message struct {
	Kind Kind
	Host
}

func (m Message) String() string {
	if !m.Address.IsValid() || m.Address.IsUnspecified() {
		return fmt.Sprintf("%s from %s", m.Kind, m.MAC)
	}
	return fmt.Sprintf("%s from %s at %s", m.Kind, m.Address, m.MAC)
}

// maxMessages bounds what a guest can make a Peer keep. Later ones are dropped.
const maxMessages = 1024

// Peer is the far end of one link. The zero value is ready, and it is safe for concurrent use.
type Peer struct {
	mu       sync.Mutex
	messages []Message
	lease    Lease
	muted    bool
}

// Messages returns each different message, in the order of their first arrival.
func (p *Peer) Messages() []Message {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.messages)
}

// Lease returns the latest lease that was granted on this link, or zero.
func (p *Peer) Lease() Lease {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lease
}

// Mute has Sink stop acknowledging, or go on.
func (p *Peer) Mute(muted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.muted = muted
}

func (p *Peer) record(kind Kind, sender Host) {
	if m := (Message{kind, sender}); len(p.messages) < maxMessages && !slices.Contains(p.messages, m) {
		p.messages = append(p.messages, m)
	}
}

// Receive records a frame from the guest, and returns the reply or nil. It verifies no checksum, since a guest may
// leave those to its NIC.
func (p *Peer) Receive(raw []byte) (reply []byte) {
	const etherTypeRARP = 0x8035
	var frame ethernet.Frame
	if frame.UnmarshalBinary(raw) != nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch from := protocol.MAC(frame.Source); frame.EtherType {
	case ethernet.EtherTypeARP:
		return p.receiveARP(from, frame.Payload)
	case ethernet.EtherTypeIPv4:
		return p.receiveIPv4(from, frame.Payload)
	case ethernet.EtherTypeIPv6:
		p.receiveIPv6(from, frame.Payload)
	case etherTypeRARP:
		p.record(RARP, Host{MAC: from})
	default:
		p.record(Frame, Host{MAC: from})
	}
	return nil
}

func (p *Peer) receiveARP(from protocol.MAC, payload []byte) []byte {
	var packet arp.Packet
	if packet.UnmarshalBinary(payload) != nil || len(packet.SenderHardwareAddr) != len(from) {
		p.record(Frame, Host{MAC: from})
		return nil
	}
	sender, kind := Host{protocol.MAC(packet.SenderHardwareAddr), packet.SenderIP}, Answer
	if packet.SenderIP == packet.TargetIP {
		kind = Announcement
	} else if packet.Operation == arp.OperationRequest {
		kind = ARPRequest
	}
	p.record(kind, sender)
	if from != sender.MAC {
		p.record(Frame, Host{MAC: from})
	}
	if kind != ARPRequest || packet.TargetIP != Router.Address || !sender.Address.Is4() {
		return nil
	}
	return arpFrame(arp.OperationReply, Router, sender)
}

func arpFrame(operation arp.Operation, from, to Host) []byte {
	// Both fail only for addresses of the wrong length.
	packet, _ := arp.NewPacket(operation, from.MAC[:], from.Address, to.MAC[:], to.Address)
	payload, _ := packet.MarshalBinary()
	return ethernetFrame(from.MAC, to.MAC, ethernet.EtherTypeARP, payload)
}

func ethernetFrame(from, to protocol.MAC, etherType ethernet.EtherType, payload []byte) []byte {
	// It fails only for a VLAN tag.
	frame, _ := (&ethernet.Frame{Destination: to[:], Source: from[:], EtherType: etherType, Payload: payload}).MarshalBinary()
	return frame
}

// Solicit returns an ARP request or a neighbour solicitation for an address. An IPv6 one comes from a link-local
// address, and so needs only the MAC of from.
func Solicit(from Host, target netip.Addr) []byte {
	if target.Is4() {
		return arpFrame(arp.OperationRequest, from, Host{broadcast, target})
	}
	return neighbourSolicitation(from.MAC, target)
}
