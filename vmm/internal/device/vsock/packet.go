package vsock

import "encoding/binary"

const (
	hostCID, guestCID = 2, 3

	headerSize = 44
	// maxPayload is the most that Linux takes in one packet.
	maxPayload = 64 << 10

	typeStream = 1

	shutdownReceive, shutdownSend, shutdownBoth = 1, 2, 3
)

type operation uint16

const (
	opRequest operation = iota + 1
	opResponse
	opReset
	opShutdown
	opData
	opCreditUpdate
	opCreditRequest
)

var le = binary.LittleEndian

// Ports names a connection.
type Ports struct {
	Host  uint32 `json:"host"`
	Guest uint32 `json:"guest"`
}

// header is struct virtio_vsock_hdr, without the addresses, which never vary.
type header struct {
	ports  Ports
	length uint32
	kind   uint16
	op     operation
	flags  uint32
	// window is the size of the sender's receive buffer, and consumed the bytes that have ever left it.
	window, consumed uint32
}

// parseHeader reads a packet from the guest, and says whether it is addressed to the host.
func parseHeader(raw *[headerSize]byte) (header, bool) {
	return header{
		ports:    Ports{Guest: le.Uint32(raw[16:]), Host: le.Uint32(raw[20:])},
		length:   le.Uint32(raw[24:]),
		kind:     le.Uint16(raw[28:]),
		op:       operation(le.Uint16(raw[30:])),
		flags:    le.Uint32(raw[32:]),
		window:   le.Uint32(raw[36:]),
		consumed: le.Uint32(raw[40:]),
	}, le.Uint64(raw[0:]) == guestCID && le.Uint64(raw[8:]) == hostCID
}

// encode writes a packet for the guest.
func (h *header) encode() (raw [headerSize]byte) {
	le.PutUint64(raw[0:], hostCID)
	le.PutUint64(raw[8:], guestCID)
	le.PutUint32(raw[16:], h.ports.Host)
	le.PutUint32(raw[20:], h.ports.Guest)
	le.PutUint32(raw[24:], h.length)
	le.PutUint16(raw[28:], h.kind)
	le.PutUint16(raw[30:], uint16(h.op))
	le.PutUint32(raw[32:], h.flags)
	le.PutUint32(raw[36:], h.window)
	le.PutUint32(raw[40:], h.consumed)
	return raw
}
