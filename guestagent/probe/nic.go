package probe

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/lease"
	"github.com/clonecheck/clonecheck/internal/netif"
)

// nic is the guest's network interface, which sends nothing but the frames that a case orders.
type nic struct {
	name     string
	socket   *os.File
	received Tally

	mu       sync.Mutex
	order    Frames
	progress Sending
	ordered  sync.Cond
}

// Frames names the frames of a flow from First up to End.
type Frames struct{ Flow, First, End uint32 }

// Sending is the progress of the latest SendFrames.
type Sending struct {
	// Next is the first frame that the driver has not taken.
	Next uint32
	// Refusals counts the times that the transmit queue was full.
	Refusals int
	// Error is any other reason why the driver refused the latest frame.
	Error string
}

// OpenNIC brings the NIC up and starts to count what arrives. The other operations on the NIC must follow it.
var OpenNIC = define("open-nic", func(s *server, _ None) (_ None, err error) {
	n := &s.nic
	if n.name, err = lease.NIC(); err != nil {
		return None{}, err
	}
	n.ordered.L = &n.mu
	if n.socket, err = netif.Open(n.name, netif.None); err != nil {
		return None{}, err
	}
	arrivals, err := netif.Listen(etherType)
	if err == nil {
		go n.receive(arrivals)
		go n.send()
	}
	return None{}, err
})

func (n *nic) receive(socket *os.File) {
	frame := make([]byte, 2*longestFrame)
	for size, err := socket.Read(frame); err == nil; size, err = socket.Read(frame) {
		n.received.Add(frame[:size])
	}
}

func (n *nic) send() {
	for {
		n.mu.Lock()
		for n.progress.Next >= n.order.End {
			n.ordered.Wait()
		}
		_, err := n.socket.Write(NumberedFrame(n.order.Flow, n.progress.Next))
		switch n.progress.Error = ""; {
		case err == nil:
			n.progress.Next++
		case errors.Is(err, unix.ENOBUFS):
			n.progress.Refusals++
		default:
			n.progress.Error = err.Error()
		}
		n.mu.Unlock()
		if err != nil {
			// Linux does not notify the device of a frame that it refuses, so this wakes no stalled queue.
			time.Sleep(20 * time.Millisecond)
		}
	}
}

// SendFrames starts to send frames, in place of any that are still to be sent. It waits for room in the queue, and drops none.
var SendFrames = define("send-frames", func(s *server, order Frames) (None, error) {
	s.nic.mu.Lock()
	defer s.nic.mu.Unlock()
	s.nic.order, s.nic.progress = order, Sending{Next: order.First}
	s.nic.ordered.Signal()
	return None{}, nil
})

// FramesSent says how far SendFrames has come.
var FramesSent = define("frames-sent", func(s *server, _ None) (Sending, error) {
	s.nic.mu.Lock()
	defer s.nic.mu.Unlock()
	return s.nic.progress, nil
})

// FramesReceived returns all that has arrived since OpenNIC.
var FramesReceived = define("frames-received", func(s *server, _ None) (Arrivals, error) { return s.nic.received.Arrivals(), nil })

// SetNICUp brings the interface up or down. While it is down, virtio-net leaves its buffers with the device, and neither
// takes nor replaces those that the device fills.
var SetNICUp = define("set-nic-up", func(s *server, up bool) (None, error) { return None{}, netif.SetUp(s.nic.name, up) })
