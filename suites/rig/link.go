package rig

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/internal/netstream"
	"github.com/clonecheck/clonecheck/suites/internal/lan"
)

// Link is the harness's end of one VM's NIC. It counts the numbered frames that arrive, and sends those that a case
// orders. Peer answers the guest's own.
type Link struct {
	probe.Tally
	Peer    lan.Peer
	workers sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	// conns has more than one connection only if a target joins VMs that it should keep apart. Frames go to the last.
	conns        []net.Conn
	order        *probe.Frames
	state        LinkState
	held, closed bool
}

// LinkState is what a Link knows besides its arrivals.
type LinkState struct {
	// Connected says that the target has connected, and OutOfStep that it has since sent something other than a frame.
	Connected, OutOfStep bool
	// Next is the first frame of the latest Send that the socket has not taken.
	Next uint32
	// FirstSent is when the socket took its first frame.
	FirstSent time.Time
}

// listenOnLink makes the VM's link, which lasts until the end of the case.
func (vm *VM) listenOnLink() (path string) {
	path = vm.T.NewPath("link")
	listener, err := net.Listen("unix", path)
	vm.T.Try(err)
	l := &Link{order: new(probe.Frames)}
	l.changed.L, vm.Link = &l.mu, l
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			l.change(func() { l.conns, l.state.Connected = append(l.conns, conn), true })
			l.workers.Go(func() { l.receive(conn) })
		}
	})
	l.workers.Go(l.send)
	vm.T.Cleanup(func() {
		listener.Close()
		accepting.Wait()
		l.change(func() { l.closed = true })
		for _, conn := range l.conns {
			conn.Close()
		}
		l.workers.Wait()
	})
	return path
}

func (l *Link) change(edit func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit()
	l.changed.Broadcast()
}

// await calls ready, with the link locked, until it holds. It is false once the link is closed.
func (l *Link) await(ready func() bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.closed && !ready() {
		l.changed.Wait()
	}
	return !l.closed
}

func (l *Link) receive(conn net.Conn) {
	for frames := netstream.NewReader(conn); l.await(func() bool { return !l.held }); {
		frame, err := frames.Next()
		if errors.Is(err, netstream.ErrTooLong) {
			l.change(func() { l.state.OutOfStep = true })
		}
		if err != nil {
			return
		}
		l.Add(frame)
		if reply := l.Peer.Receive(frame); reply != nil {
			write(conn, reply)
		}
	}
}

func (l *Link) send() {
	var conn net.Conn
	var order *probe.Frames
	var number uint32
	for l.await(func() bool {
		if len(l.conns) == 0 {
			return false
		}
		conn, order, number = l.conns[len(l.conns)-1], l.order, l.state.Next
		return number < order.End
	}) {
		write(conn, probe.NumberedFrame(order.Flow, number))
		l.change(func() {
			if l.state.FirstSent.IsZero() {
				l.state.FirstSent = time.Now()
			}
			if l.order == order {
				l.state.Next++
			}
		})
	}
}

// write loses a frame for a target that has hung up, as a pulled cable does.
func write(conn net.Conn, frame []byte) { _, _ = conn.Write(netstream.Append(nil, frame)) }

// Put sends a few frames, if the target has connected.
func (l *Link) Put(frames ...[]byte) {
	l.mu.Lock()
	conns := l.conns
	l.mu.Unlock()
	for i := 0; i < len(frames) && len(conns) > 0; i++ {
		write(conns[len(conns)-1], frames[i])
	}
}

// Send starts to send frames, in place of any that are still to be sent. It waits for room in the socket, and drops none.
func (l *Link) Send(frames probe.Frames) {
	l.change(func() { l.order, l.state.Next = &frames, frames.First })
}

// Hold stops reading, so that the guest's frames back up, or reads again.
func (l *Link) Hold(held bool) { l.change(func() { l.held = held }) }

// State returns the link's state.
func (l *Link) State() LinkState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}
