package lan

import (
	"crypto/sha256"
	"encoding/hex"
	"net"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// Lease is an address that the router has granted.
type Lease struct {
	// Client is the client identifier in hex. For a client that sends none, it is the hardware type and the MAC, by
	// which a server then knows it (RFC 2131, section 4.2).
	Client  string
	Address netip.Addr
}

// leaseOf gives each client an address of its own, and the same on every link. The first and last 256 addresses of
// Subnet are left out.
func leaseOf(request *dhcpv4.DHCPv4) Lease {
	client := request.Options.Get(dhcpv4.OptionClientIdentifier)
	if len(client) == 0 {
		client = append([]byte{byte(request.HWType)}, request.ClientHWAddr...)
	}
	const reserved = 256
	sum, pool := sha256.Sum256(client), uint32(1)<<(32-Subnet.Bits())-2*reserved
	address := be.Uint32(Subnet.Addr().AsSlice()) + reserved + be.Uint32(sum[:])%pool
	return Lease{hex.EncodeToString(client), netip.AddrFrom4([4]byte(be.AppendUint32(nil, address)))}
}

func (p *Peer) serveDHCP(payload []byte) []byte {
	request, err := dhcpv4.FromBytes(payload)
	if err != nil || request.OpCode != dhcpv4.OpcodeBootRequest || len(request.ClientHWAddr) != len(protocol.MAC{}) {
		return nil
	}
	client := Host{protocol.MAC(request.ClientHWAddr), netip.AddrFrom4([4]byte(request.ClientIPAddr.To4()))}
	p.record(DHCP, client)
	lease, router, to := leaseOf(request), net.IP(Router.Address.AsSlice()), Host{broadcast, netip.AddrFrom4([4]byte{255, 255, 255, 255})}
	granted := net.IP(lease.Address.AsSlice())
	answer := dhcpv4.MessageTypeOffer
	switch kind := request.MessageType(); {
	case kind == dhcpv4.MessageTypeDiscover:
	case kind != dhcpv4.MessageTypeRequest:
		return nil
	case client.Address == lease.Address:
		answer, p.lease, to = dhcpv4.MessageTypeAck, lease, client
	case granted.Equal(request.RequestedIPAddress()):
		answer, p.lease = dhcpv4.MessageTypeAck, lease
	default:
		// The address is another client's.
		answer = dhcpv4.MessageTypeNak
	}
	reply, err := dhcpv4.NewReplyFromRequest(request, dhcpv4.WithMessageType(answer), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(router)))
	if err != nil {
		return nil
	}
	if answer != dhcpv4.MessageTypeNak {
		reply.YourIPAddr = granted
		for _, option := range []dhcpv4.Option{
			dhcpv4.OptSubnetMask(net.CIDRMask(Subnet.Bits(), 32)), dhcpv4.OptRouter(router), dhcpv4.OptDNS(router), dhcpv4.OptIPAddressLeaseTime(24 * time.Hour),
		} {
			reply.UpdateOption(option)
		}
	}
	message := reply.ToBytes()
	// The checksum stays zero, which means none (RFC 768).
	header := []byte{1: dhcpv4.ServerPort, 3: dhcpv4.ClientPort, udpHeaderLen - 1: 0}
	be.PutUint16(header[4:], uint16(udpHeaderLen+len(message)))
	return ipv4Frame(Router, to, unix.IPPROTO_UDP, append(header, message...))
}
