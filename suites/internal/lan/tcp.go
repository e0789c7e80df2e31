package lan

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"
)

// tcpHeader is that of RFC 9293, section 3.1.
type tcpHeader struct {
	SourcePort, DestinationPort uint16
	Sequence, Acknowledgment    uint32
	DataOffset, Flags           uint8
	Window, Checksum, Urgent    uint16
}

const flagFIN, flagSYN, flagRST, flagACK = 0x01, 0x02, 0x04, 0x10

// serveSink keeps no state, and sends no data: each segment says what its acknowledgment must be. So a connection that
// began on one link goes on with the Peer of any other.
func (p *Peer) serveSink(guest Host, segment []byte) []byte {
	var got tcpHeader
	if _, err := binary.Decode(segment, be, &got); err != nil || p.muted || got.Flags&flagRST != 0 {
		return nil
	}
	reply := tcpHeader{SourcePort: got.DestinationPort, DestinationPort: got.SourcePort, Sequence: got.Acknowledgment, Flags: flagACK}
	length := len(segment) - 4*int(got.DataOffset>>4)
	if got.Flags&(flagSYN|flagFIN) != 0 {
		reply.Flags |= got.Flags & (flagSYN | flagFIN)
		length++
	}
	if length <= 0 {
		return nil
	}
	reply.Acknowledgment = got.Sequence + uint32(length)
	return tcpFrame(guest, reply)
}

// Knock returns a SYN from the router for a closed port, which a guest answers with a reset.
func Knock(guest Host) []byte {
	return tcpFrame(guest, tcpHeader{SourcePort: 1, DestinationPort: 1, Flags: flagSYN})
}

func tcpFrame(to Host, header tcpHeader) []byte {
	header.DataOffset, header.Window = 5<<4, 0xffff
	segment, _ := binary.Append(nil, be, header) // Its size is fixed.
	pseudoHeader := slices.Concat(Router.Address.AsSlice(), to.Address.AsSlice(), []byte{0, unix.IPPROTO_TCP, 0, byte(len(segment))})
	be.PutUint16(segment[16:], checksum(append(pseudoHeader, segment...)))
	return ipv4Frame(Router, to, unix.IPPROTO_TCP, segment)
}
