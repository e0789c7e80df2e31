// Package vsocktest plays the guest's driver for tests of the vsock device. It follows the VIRTIO
// specification and shares no constant with the device.
package vsocktest

import (
	"encoding/binary"
	"slices"

	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

// The queues.
const (
	Receive = iota
	Transmit
	Event
)

// The operations.
const (
	Request = iota + 1
	Response
	Reset
	Shutdown
	Data
	CreditUpdate
	CreditRequest
)

const (
	// RAM is how much memory the driver uses, from address zero.
	RAM = 4 << 20
	// QueueSize is the number of descriptors in each queue.
	QueueSize = 8
	// BufferSize is the size of a receive buffer.
	BufferSize = 4096
)

var le = binary.LittleEndian

// Header is struct virtio_vsock_hdr.
type Header struct {
	SourceCID, DestinationCID uint64
	Source, Destination       uint32
	Length                    uint32
	Type, Op                  uint16
	Flags, Window, Consumed   uint32
}

// Packet is a header and its payload.
type Packet struct {
	Header
	Payload []byte
}

// Reply starts an answer that grants a window of 1 MiB.
func (p Packet) Reply(op uint16, payload []byte) Packet {
	return Packet{Header{Source: p.Destination, Destination: p.Source, Op: op, Window: 1 << 20}, payload}
}

// Encode fills in the addresses, the type and the length.
func (p Packet) Encode() []byte {
	p.SourceCID, p.DestinationCID, p.Type, p.Length = 3, 2, 1, uint32(len(p.Payload))
	raw, _ := binary.Append(nil, le, p.Header)
	return append(raw, p.Payload...)
}

// Driver is for one goroutine. A copy with other RAM and registers is the driver of a clone.
type Driver struct {
	RAM []byte
	// Store writes to the device's registers.
	Store func(offset uint64, data []byte)

	offered, taken [3]uint16
}

// Descriptors returns the address of a queue's descriptors. Its available ring is 0x100 bytes further on,
// and its used ring 0x200.
func Descriptors(queue int) int { return 0x1000 + queue*0x400 }

func buffer(queue int, slot uint16) int { return (queue+1)<<20 + int(slot)<<17 }

// Set writes one register.
func (d *Driver) Set(offset uint64, value int) { d.Store(offset, le.AppendUint32(nil, uint32(value))) }

// Kick notifies the device.
func (d *Driver) Kick(queue int) { d.Set(0x50, queue) }

// Boot resets the device, sets it up and offers it buffers.
func (d *Driver) Boot() {
	d.offered, d.taken = [3]uint16{}, [3]uint16{}
	d.Set(0x70, 0)
	clear(d.RAM[Descriptors(0):Descriptors(3)])
	d.Set(0x24, 1)
	d.Set(0x20, 1)
	d.Set(0x70, 11)
	for queue := range 3 {
		d.Set(0x30, queue)
		d.Set(0x38, QueueSize)
		for ring := range 3 {
			d.Set(uint64(0x80+ring*0x10), Descriptors(queue)+ring*0x100)
		}
		d.Set(0x44, 1)
	}
	for range QueueSize {
		d.Offer(Receive, make([]byte, BufferSize))
		d.Offer(Event, []byte{1, 1, 1, 1})
	}
	d.Set(0x70, 15)
}

// Offer makes a buffer available without a notification. It is false if the queue is full.
func (d *Driver) Offer(queue int, content []byte) bool {
	if d.offered[queue]-d.taken[queue] == QueueSize {
		return false
	}
	slot, rings := d.offered[queue]%QueueSize, d.RAM[Descriptors(queue):]
	copy(d.RAM[buffer(queue, slot):], content)
	descriptor := rings[slot*16:]
	le.PutUint64(descriptor, uint64(buffer(queue, slot)))
	le.PutUint32(descriptor[8:], uint32(len(content)))
	if queue != Transmit {
		descriptor[12] = 2
	}
	le.PutUint16(rings[0x104+slot*2:], slot)
	d.offered[queue]++
	guestmem.Word(rings[0x100:]).Store(uint32(d.offered[queue]) << 16)
	return true
}

// Take returns what the device wrote to the next used buffer, if there is one.
func (d *Driver) Take(queue int) ([]byte, bool) {
	used := d.RAM[Descriptors(queue)+0x200:]
	if uint16(guestmem.Word(used).Load()>>16) == d.taken[queue] {
		return nil, false
	}
	entry := used[4+d.taken[queue]%QueueSize*8:]
	d.taken[queue]++
	return slices.Clone(d.RAM[buffer(queue, le.Uint16(entry)):][:le.Uint32(entry[4:])]), true
}

// Send transmits a packet. It is false if the queue is full.
func (d *Driver) Send(p Packet) bool {
	for more := true; more; {
		_, more = d.Take(Transmit)
	}
	defer d.Kick(Transmit)
	return d.Offer(Transmit, p.Encode())
}

// Poll returns the next packet, if there is one, and offers its buffer again.
func (d *Driver) Poll() (p Packet, ok bool) {
	raw, ok := d.Take(Receive)
	if !ok {
		return p, false
	}
	n, _ := binary.Decode(raw, le, &p.Header)
	p.Payload = raw[n:][:p.Length]
	d.Offer(Receive, make([]byte, BufferSize))
	d.Kick(Receive)
	return p, true
}

// TakeEvent returns the next event, or nil, and offers its buffer again.
func (d *Driver) TakeEvent() []byte {
	event, ok := d.Take(Event)
	if ok {
		d.Offer(Event, []byte{1, 1, 1, 1})
		d.Kick(Event)
	}
	return event
}
