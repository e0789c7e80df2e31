package vsock

import (
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// Read returns what the guest has sent. It gives io.EOF only if the guest ended the stream in order.
func (c *Conn) Read(p []byte) (int, error) {
	c.device.mu.Lock()
	defer c.device.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, c.failure("read", net.ErrClosed)
		case c.readable.expired():
			return 0, c.failure("read", os.ErrDeadlineExceeded)
		case c.received.Len() > 0 || len(p) == 0:
			return c.consume(p), nil
		case c.guestShutdown&shutdownSend != 0:
			return 0, io.EOF
		case c.phase == ended:
			return 0, c.failure("read", c.cause)
		}
		c.readable.Wait()
	}
}

func (c *Conn) consume(p []byte) int {
	n := copy(p, c.received.Next(len(p)))
	c.consumed += uint32(n)
	// Linux sends no more than its own buffer holds, however much room there is here.
	if c.phase == established && n > 0 && c.consumed-c.reported >= min(window, c.guestWindow)/2 {
		c.queue(opCreditUpdate, 0)
		c.device.serve()
	}
	return n
}

// Write returns once p is in the guest's memory. So it waits while the device is quiesced.
func (c *Conn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	d := c.device
	d.mu.Lock()
	defer d.mu.Unlock()
	for written := 0; ; {
		switch {
		case c.closed:
			return written, c.failure("write", net.ErrClosed)
		case c.writable.expired():
			return written, c.failure("write", os.ErrDeadlineExceeded)
		case c.guestShutdown&shutdownReceive != 0 || c.hostShutdown&shutdownSend != 0:
			return written, c.failure("write", syscall.EPIPE)
		case c.phase == ended:
			return written, c.failure("write", c.cause)
		case len(p) == 0:
			return 0, nil
		case c.phase != established || c.credit() == 0:
			c.writable.Wait()
		case !d.canSend():
			d.stalled = true
			c.writable.Wait()
		default:
			if written += c.send(p[written:]); written == len(p) {
				return written, nil
			}
		}
	}
}

// send delivers as much of p as credit and buffers allow, with one interrupt.
func (c *Conn) send(p []byte) (total int) {
	d := c.device
	defer d.announce()
	for p = p[:min(len(p), c.credit())]; total < len(p) && d.canSend(); {
		n, err := d.deliver(c.header(opData, 0), p[total:])
		if err != nil {
			d.fail()
			break
		}
		c.sent += uint32(n)
		total += n
	}
	return total
}

// CloseWrite gives the guest the end of the stream.
func (c *Conn) CloseWrite() error {
	c.shutdown(shutdownSend)
	return nil
}

// CloseRead makes the guest's writes fail.
func (c *Conn) CloseRead() { c.shutdown(shutdownReceive) }

func (c *Conn) shutdown(direction uint32) {
	c.device.mu.Lock()
	defer c.device.mu.Unlock()
	if c.phase == established && c.hostShutdown&direction == 0 {
		c.hostShutdown |= direction
		c.queue(opShutdown, c.hostShutdown)
		c.writable.Broadcast()
		c.device.serve()
	}
}

// Close ends the connection. The guest can still read what was written. It may be repeated.
func (c *Conn) Close() error {
	c.device.mu.Lock()
	defer c.device.mu.Unlock()
	c.close()
	return nil
}

func (c *Conn) failure(op string, err error) error {
	return &net.OpError{Op: op, Net: "vsock", Addr: c.RemoteAddr(), Err: err}
}

type address struct{ cid, port uint32 }

func (address) Network() string  { return "vsock" }
func (a address) String() string { return fmt.Sprintf("%d:%d", a.cid, a.port) }

// Ports returns the ports at both ends.
func (c *Conn) Ports() Ports { return c.ports }

// LocalAddr returns the host's address.
func (c *Conn) LocalAddr() net.Addr { return address{hostCID, c.ports.Host} }

// RemoteAddr returns the guest's address.
func (c *Conn) RemoteAddr() net.Addr { return address{guestCID, c.ports.Guest} }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error { return c.setDeadlines(t, &c.readable, &c.writable) }

// SetReadDeadline bounds current and future reads.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadlines(t, &c.readable) }

// SetWriteDeadline bounds current and future writes.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writable) }

func (c *Conn) setDeadlines(t time.Time, conditions ...*condition) error {
	c.device.mu.Lock()
	defer c.device.mu.Unlock()
	if c.closed {
		return c.failure("set", net.ErrClosed)
	}
	for _, condition := range conditions {
		condition.set(t)
	}
	return nil
}

// condition is a condition variable that also wakes its waiters at a deadline.
type condition struct {
	sync.Cond
	deadline time.Time
	timer    *time.Timer
}

func (c *condition) set(deadline time.Time) {
	if c.timer != nil {
		c.timer.Stop()
	}
	c.deadline, c.timer = time.Time{}, nil
	if !deadline.IsZero() {
		// The deadline moves to the timer's monotonic clock, so that the two agree.
		left := time.Until(deadline)
		c.deadline = time.Now().Add(left)
		c.timer = time.AfterFunc(left, c.wake)
	}
}

func (c *condition) expired() bool { return !c.deadline.IsZero() && !time.Now().Before(c.deadline) }

// wake takes the lock, so that it cannot fall between a waiter's test and its wait.
func (c *condition) wake() {
	c.L.Lock()
	defer c.L.Unlock()
	c.Broadcast()
}
