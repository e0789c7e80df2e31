package external

import (
	"io"
	"net"
	"path/filepath"
	"sync"
)

// SerialLine is the socket that a VMM with DialsSerial connects a port to, so that the harness finds the port at socket.
// Both are relative to the VM's directory.
func SerialLine(socket string) string { return filepath.Join(ScratchDir, socket) }

// relay lets one client after another use a serial port whose VMM connects only once. It drops what the guest
// sends while there is no client, as VMMs that listen do.
type relay struct {
	lines, clients net.Listener
	serving        sync.WaitGroup

	mu     sync.Mutex
	client net.Conn
	closed bool
}

func newRelay(dir, socket string) (r *relay, err error) {
	r = &relay{}
	if r.lines, err = net.Listen("unix", filepath.Join(dir, SerialLine(socket))); err != nil {
		return nil, err
	}
	if r.clients, err = net.Listen("unix", filepath.Join(dir, socket)); err != nil {
		r.lines.Close()
		return nil, err
	}
	return r, nil
}

// start lets text flow. Until then the VMM and the clients can connect, and wait.
func (r *relay) start() { r.serving.Go(r.serve) }

func (r *relay) serve() {
	line, err := r.lines.Accept()
	if err != nil {
		return
	}
	defer line.Close()
	go func() {
		_, _ = io.Copy(r, line)
		r.hangUp()
	}()
	for {
		client, err := r.clients.Accept()
		if err != nil {
			return
		}
		if r.admit(client) {
			_, _ = io.Copy(line, client)
		}
		client.Close()
	}
}

func (r *relay) admit(client net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.client = client
	return !r.closed
}

// Write takes what the guest sends, and never fails.
func (r *relay) Write(text []byte) (int, error) {
	r.mu.Lock()
	client := r.client
	r.mu.Unlock()
	if client != nil {
		_, _ = client.Write(text)
	}
	return len(text), nil
}

// hangUp shows clients that the VMM has gone.
func (r *relay) hangUp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	r.clients.Close()
	if r.client != nil {
		r.client.Close()
	}
}

// close must follow the VMM's end, or a write to the VMM could block it.
func (r *relay) close() {
	r.lines.Close()
	r.hangUp()
	r.serving.Wait()
}
