package vsock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/clonecheck/clonecheck/vmm/internal/device/virtio"
)

// ErrRefused is returned by Dial when nothing listens on the port or the guest's driver is not up.
var ErrRefused = errors.New("the guest refused the connection")

var errReset error = syscall.ECONNRESET

type phase int

const (
	// unsent is a connection whose request waits for the device, requested one that waits for the guest,
	// and offered one that the guest asks for.
	unsent phase = iota
	requested
	offered
	established
	ended
)

// Conn is the host's end of a connection. It is a net.Conn.
type Conn struct {
	device *Device
	ports  Ports
	// writing keeps each Write in one piece. It is taken before the device's lock.
	writing sync.Mutex
	done    chan struct{}

	phase phase
	// cause is why the connection ended.
	cause error
	// accepted says that the guest has answered the host's request, and closed that the host has called Close.
	accepted, closed bool
	// guestShutdown and hostShutdown are what each side has said that it will no longer do.
	guestShutdown, hostShutdown uint32
	readable, writable          condition

	received bytes.Buffer
	// These count bytes modulo 2^32. The guest was last told that reported bytes had been consumed.
	consumed, reported  uint32
	sent, guestConsumed uint32
	guestWindow         uint32
}

func (d *Device) newConn(ports Ports, initial phase) *Conn {
	c := &Conn{device: d, ports: ports, phase: initial, done: make(chan struct{})}
	c.readable.L, c.writable.L = &d.mu, &d.mu
	d.open[c] = struct{}{}
	return c
}

// Dial connects to a port of the guest. It waits while the device is quiesced or the guest has yet to
// take a transport reset.
func (d *Device) Dial(ctx context.Context, port uint32) (*Conn, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.closed:
		return nil, net.ErrClosed
	case !d.transport.Live():
		return nil, fmt.Errorf("%w: its vsock driver is not running", ErrRefused)
	case len(d.open) >= MaxConnections:
		return nil, fmt.Errorf("the limit of %d connections is reached", MaxConnections)
	}
	c := d.newConn(Ports{Guest: port}, unsent)
	defer context.AfterFunc(ctx, c.writable.wake)()
	for c.phase == unsent || c.phase == requested {
		switch {
		case ctx.Err() != nil:
			c.close()
			return nil, context.Cause(ctx)
		case c.phase == requested:
			c.writable.Wait()
		case d.canSend():
			c.request()
		default:
			d.stalled = true
			c.writable.Wait()
		}
	}
	// A guest may accept, write and close before this goroutine wakes. That is still a connection.
	if c.accepted {
		return c, nil
	}
	c.close()
	if d.closed {
		return nil, net.ErrClosed
	}
	return nil, ErrRefused
}

func (c *Conn) request() {
	d := c.device
	for taken := true; taken; _, taken = d.conns[c.ports] {
		c.ports.Host = d.nextPort
		if d.nextPort++; d.nextPort > lastDialPort {
			d.nextPort = firstDialPort
		}
	}
	d.conns[c.ports] = c
	c.phase = requested
	c.queue(opRequest, 0)
	d.serve()
}

// Accept answers a connection from Config.Incoming, unless the guest has given up on it.
func (c *Conn) Accept() {
	c.device.mu.Lock()
	defer c.device.mu.Unlock()
	if c.phase == offered {
		c.phase = established
		c.queue(opResponse, 0)
		c.device.serve()
	}
}

// Done is closed once no more can be sent either way. Data that has arrived can still be read.
func (c *Conn) Done() <-chan struct{} { return c.done }

// header starts a packet. Every packet tells the guest its credit.
func (c *Conn) header(op operation, flags uint32) header {
	c.reported = c.consumed
	return header{ports: c.ports, kind: typeStream, op: op, flags: flags, window: window, consumed: c.consumed}
}

func (c *Conn) queue(op operation, flags uint32) {
	c.device.backlog = append(c.device.backlog, c.header(op, flags))
}

// credit returns how much the guest has room for.
func (c *Conn) credit() int {
	return max(0, int(c.guestWindow)-int(c.sent-c.guestConsumed))
}

// take handles a packet from the guest.
func (c *Conn) take(h header, payload *virtio.Chain) {
	c.guestWindow, c.guestConsumed = h.window, h.consumed
	c.writable.Broadcast()
	switch length := int(h.length); {
	case h.op == opReset:
		c.end(errReset)
	case h.op == opResponse && c.phase == requested:
		c.phase, c.accepted = established, true
	case c.phase != established:
		c.abort()
	case h.op == opData && c.guestShutdown&shutdownSend == 0 && length <= min(payload.Len(), window-c.received.Len()):
		c.received.Grow(length)
		data := c.received.AvailableBuffer()[:length]
		payload.Get(data)
		c.received.Write(data)
		c.readable.Broadcast()
	case h.op == opShutdown:
		c.guestShutdown |= h.flags & shutdownBoth
		c.readable.Broadcast()
		if c.guestShutdown == shutdownBoth {
			// A reset is also how an orderly close is acknowledged.
			c.abort()
		}
	case h.op == opCreditRequest:
		c.queue(opCreditUpdate, 0)
	case h.op != opCreditUpdate:
		c.abort()
	}
}

func (c *Conn) abort() {
	c.queue(opReset, 0)
	c.end(errReset)
}

// end forgets the connection, so that any later packet for it is answered with a reset.
func (c *Conn) end(cause error) {
	if c.phase == ended {
		return
	}
	if c.phase != unsent {
		delete(c.device.conns, c.ports)
	}
	c.phase, c.cause = ended, cause
	close(c.done)
	c.readable.Broadcast()
	c.writable.Broadcast()
}

func (c *Conn) close() {
	switch c.phase {
	case established:
		c.queue(opShutdown, shutdownBoth)
	case requested, offered:
		c.queue(opReset, 0)
	case unsent, ended:
	}
	c.end(net.ErrClosed)
	c.closed, c.received = true, bytes.Buffer{}
	c.readable.set(time.Time{})
	c.writable.set(time.Time{})
	delete(c.device.open, c)
	c.device.serve()
}
