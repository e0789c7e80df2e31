package uart

import (
	"net"
	"sync"
)

// outputLimit is the backlog at which the transmitter reports that it is busy.
const outputLimit = 4096

// peer is the connection at the other end of the cable. The UART's lock guards it.
type peer struct {
	conn    net.Conn
	output  []byte
	changed sync.Cond
}

func (p *peer) queue(value byte) {
	// A guest that has seen an empty transmitter may send a FIFO's worth. Any more is an overrun.
	if len(p.output) < outputLimit+fifoSize {
		p.output = append(p.output, value)
		p.changed.Broadcast()
	}
}

// Attach connects the UART to conn, which it will close. It closes the connection that it had before.
// Either side is held back when the other does not read.
func (u *UART) Attach(conn net.Conn) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.closed {
		_ = conn.Close()
		return
	}
	u.detach()
	p := &peer{conn: conn}
	p.changed.L = &u.mu
	u.peer = p
	u.workers.Go(func() { u.readFrom(p) })
	u.workers.Go(func() { u.writeTo(p) })
}

func (u *UART) detach() {
	if p := u.peer; p != nil {
		u.peer = nil
		_ = p.conn.Close()
		p.changed.Broadcast()
		u.updateLine()
	}
}

// readFrom leaves the connection attached when it ends, because the peer may still be reading.
func (u *UART) readFrom(p *peer) {
	buffer := make([]byte, 4096)
	for {
		n, err := p.conn.Read(buffer)
		u.mu.Lock()
		for u.peer == p && len(u.input) > 0 {
			p.changed.Wait()
		}
		attached := u.peer == p
		if attached {
			u.input = append(u.input, buffer[:n]...)
			u.updateLine()
		}
		u.mu.Unlock()
		if err != nil || !attached {
			return
		}
	}
}

// writeTo carries on after an error, so that a peer that has gone never holds the guest back and what
// it sent before it went is still delivered.
func (u *UART) writeTo(p *peer) {
	var batch []byte
	u.mu.Lock()
	defer u.mu.Unlock()
	for u.peer == p {
		if len(p.output) == 0 {
			p.changed.Wait()
			continue
		}
		batch, p.output = p.output, batch[:0]
		u.updateLine()
		u.mu.Unlock()
		_, _ = p.conn.Write(batch)
		u.mu.Lock()
	}
}

// Close ends the connection and waits for its goroutines. It may be repeated.
func (u *UART) Close() {
	u.mu.Lock()
	u.running, u.closed = false, true
	u.detach()
	u.mu.Unlock()
	u.workers.Wait()
}
