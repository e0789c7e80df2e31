// Package vsock is a virtio socket device (VIRTIO 1.2, section 5.10) whose host side is in this process.
//
// The guest's packets are handled on the thread of the VP that announces
// them, and the host's are put into the guest's buffers by the goroutine that writes them.
package vsock

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/vmm/internal/device/virtio"
	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

const (
	// MaxConnections bounds the connections that the host has not closed.
	MaxConnections = 256
	// window is the most that a connection holds for a host that does not read.
	window = 128 << 10
	// maxBacklog is the number of undelivered control packets at which the device stops taking the
	// guest's packets, each of which could need another.
	maxBacklog = 1024
	// completionDelay is the longest that the guest waits to hear that a packet has been taken.
	completionDelay = 50 * time.Millisecond

	deviceID                                = 19
	queueReceive, queueTransmit, queueEvent = 0, 1, 2
	queueCount                              = 3
	firstDialPort, lastDialPort             = 1 << 30, 1<<31 - 1
)

// Config connects a device to its machine. Its functions are called with the device locked.
type Config struct {
	Memory    *guestmem.Memory
	Interrupt func()
	// Incoming takes a connection that the guest asks for, and must not block. Its owner may Accept it and
	// must Close it. If Incoming is nil, all are refused.
	Incoming func(conn *Conn, port uint32)
}

// Device is safe for concurrent use.
type Device struct {
	incoming func(*Conn, uint32)

	// mu also guards every Conn.
	mu        sync.Mutex
	transport *virtio.Transport
	running   bool
	closed    bool
	reset     resetState
	nextPort  uint32
	// conns holds the connections that the guest knows of, and open those that the host has not closed.
	conns map[Ports]*Conn
	open  map[*Conn]struct{}
	// backlog is the control packets that wait for a buffer. No data overtakes them.
	backlog []header
	// stalled says that some goroutine waits for canSend.
	stalled bool
	// reminder is set while an interrupt is put off.
	reminder *time.Timer
}

// New returns a quiesced device.
func New(config Config) *Device {
	return &Device{
		incoming: config.Incoming,
		transport: virtio.New(virtio.Config{
			DeviceID: deviceID, Queues: queueCount, Space: le.AppendUint64(nil, guestCID),
			Memory: config.Memory, Interrupt: config.Interrupt,
		}),
		nextPort: firstDialPort,
		conns:    map[Ports]*Conn{},
		open:     map[*Conn]struct{}{},
	}
}

// Read fills data from the registers at offset.
func (d *Device) Read(offset uint64, data []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.transport.Read(offset, data)
}

// Write stores data in the register at offset.
func (d *Device) Write(offset uint64, data []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	kicked := d.transport.Write(offset, data)
	if !d.transport.Live() {
		d.dropAll(errReset)
	}
	if kicked {
		d.serve()
	}
}

// SetRunning lets the device use guest memory and interrupt, or stops it from doing so.
func (d *Device) SetRunning(running bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running = running && !d.closed
	d.serve()
}

// Close ends every connection and stops the device for good. It may be repeated.
func (d *Device) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running, d.closed = false, true
	d.stopReminder()
	d.dropAll(net.ErrClosed)
}

func (d *Device) dropAll(cause error) {
	for conn := range d.open {
		conn.end(cause)
	}
	d.backlog, d.reset = nil, resetState{}
}

// serve does all that the queues allow, whichever of them was announced, and interrupts at most once.
func (d *Device) serve() {
	if !d.running {
		return
	}
	if d.transport.Live() && d.serveQueues() != nil {
		d.fail()
	}
	d.announce()
	if d.stalled && d.canSend() {
		d.stalled = false
		for conn := range d.open {
			conn.writable.Broadcast()
		}
	}
}

// announce interrupts the guest, unless all that it would learn is that its packets have been taken. That
// can ride on the interrupt for the answer, which halves the exits of an exchange.
func (d *Device) announce() {
	switch {
	case !d.transport.CanWait(queueTransmit):
		d.transport.Announce()
		d.stopReminder()
	case d.reminder == nil:
		d.reminder = time.AfterFunc(completionDelay, d.remind)
	}
}

func (d *Device) remind() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopReminder()
	if d.running {
		d.transport.Announce()
	}
}

func (d *Device) stopReminder() {
	if d.reminder != nil {
		d.reminder.Stop()
		d.reminder = nil
	}
}

// fail answers a malformed queue. That is the guest's fault and stops only this device.
func (d *Device) fail() {
	d.transport.Break()
	d.dropAll(errReset)
}

func (d *Device) serveQueues() error {
	if err := errors.Join(d.advanceReset(), d.flush()); err != nil {
		return err
	}
	// A chain that is added after this count is taken has a notification of its own, so another VP cannot
	// keep this one here.
	queue := d.transport.Queue(queueTransmit)
	for n := queue.Pending(); n > 0 && len(d.backlog) < maxBacklog; n-- {
		if err := queue.Use(false, d.takePacket); err != nil {
			return err
		}
		if err := d.flush(); err != nil {
			return err
		}
	}
	return nil
}

func (d *Device) hasBuffer() bool {
	return d.running && d.transport.Live() && !d.reset.pending() && d.transport.Queue(queueReceive).Pending() > 0
}

func (d *Device) canSend() bool { return len(d.backlog) == 0 && d.hasBuffer() }

func (d *Device) flush() error {
	for len(d.backlog) > 0 && d.hasBuffer() {
		if _, err := d.deliver(d.backlog[0], nil); err != nil {
			return err
		}
		d.backlog = d.backlog[1:]
	}
	return nil
}

// deliver puts a packet into the guest's next buffer, with as much of payload as fits.
func (d *Device) deliver(h header, payload []byte) (sent int, err error) {
	err = d.transport.Queue(queueReceive).Use(true, func(chain *virtio.Chain) (int, error) {
		if chain.Len() <= headerSize {
			return 0, errors.New("a receive buffer has no room for data")
		}
		sent = min(len(payload), chain.Len()-headerSize, maxPayload)
		h.length = uint32(sent)
		raw := h.encode()
		chain.Put(raw[:])
		chain.Put(payload[:sent])
		return headerSize + sent, nil
	})
	return sent, err
}

// takePacket handles one packet from the guest. One that makes no sense is dropped or answered with a reset.
func (d *Device) takePacket(chain *virtio.Chain) (int, error) {
	if chain.Len() < headerSize {
		return 0, nil
	}
	var raw [headerSize]byte
	chain.Get(raw[:])
	h, forHost := parseHeader(&raw)
	switch conn := d.conns[h.ports]; {
	case !forHost:
	case h.kind == typeStream && conn != nil:
		conn.take(h, chain)
	case h.kind == typeStream && h.op == opRequest && d.incoming != nil && len(d.open) < MaxConnections:
		conn = d.newConn(h.ports, offered)
		conn.guestWindow, conn.guestConsumed = h.window, h.consumed
		d.conns[h.ports] = conn
		d.incoming(conn, h.ports.Host)
	case h.op != opReset:
		d.backlog = append(d.backlog, header{ports: h.ports, kind: h.kind, op: opReset})
	}
	return 0, nil
}
