// Package nic is a virtio network device (VIRTIO 1.2, section 5.1) without offloads, whose link is a stream of frames.
//
// A goroutine serves each queue, so a link that is slow holds up no VP. Neither drops a frame for want of room.
package nic

import (
	"io"
	"sync"

	"github.com/clonecheck/clonecheck/internal/netstream"
	"github.com/clonecheck/clonecheck/vmm/internal/device/virtio"
	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

const (
	deviceID                    = 1
	queueReceive, queueTransmit = 0, 1
	queueCount                  = 2
)

// State is a device's saved state. It holds no frame.
type State struct {
	Transport virtio.State `json:"transport"`
}

// Validate rejects a state that the device cannot reach.
func (s *State) Validate() error { return s.Transport.Validate(queueCount, 0) }

// header is the struct virtio_net_hdr of a frame in one chain: num_buffers is 1, and nothing is offloaded.
var header = [12]byte{10: 1}

// Config connects a device to its machine. Interrupt is called with the device locked.
type Config struct {
	Memory    *guestmem.Memory
	Interrupt func()
	// Link is closed with the device. Once it has ended, the guest's frames are dropped, as on a pulled cable.
	Link io.ReadWriteCloser
}

// Device is safe for concurrent use.
type Device struct {
	link    io.ReadWriteCloser
	workers sync.WaitGroup

	mu              sync.Mutex
	changed         sync.Cond
	transport       *virtio.Transport
	running, closed bool
}

// New returns a quiesced device.
func New(config Config) *Device {
	d := &Device{link: config.Link, transport: virtio.New(virtio.Config{
		DeviceID: deviceID, Queues: queueCount, Memory: config.Memory, Interrupt: config.Interrupt,
	})}
	d.changed.L = &d.mu
	d.workers.Go(d.receive)
	d.workers.Go(d.transmit)
	return d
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
	if d.transport.Write(offset, data) {
		d.changed.Broadcast()
	}
}

// SetRunning lets the device use guest memory and interrupt, or stops it from doing so.
func (d *Device) SetRunning(running bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.running = running && !d.closed; d.running {
		d.transport.Announce()
		d.changed.Broadcast()
	}
}

// Save returns the state of a quiesced device. A frame that it holds stays with this device's link.
func (d *Device) Save() State {
	d.mu.Lock()
	defer d.mu.Unlock()
	return State{d.transport.Save()}
}

// Load gives a quiesced device a valid state, unless its rings are not in this guest's RAM.
func (d *Device) Load(state State) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.transport.Load(state.Transport)
}

// Close stops the device for good. It may be repeated.
func (d *Device) Close() {
	d.mu.Lock()
	d.running, d.closed = false, true
	d.changed.Broadcast()
	d.mu.Unlock()
	_ = d.link.Close()
	d.workers.Wait()
}

// use waits for a chain in a queue and passes it to serve, which returns the bytes that it wrote. It is false once the
// device is closed.
func (d *Device) use(index int, serve func(*virtio.Chain) (written int)) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for !d.running || !d.transport.Live() || d.transport.Queue(index).Pending() == 0 {
		if d.closed {
			return false
		}
		d.changed.Wait()
	}
	if d.transport.Queue(index).Use(index == queueReceive, func(chain *virtio.Chain) (int, error) { return serve(chain), nil }) != nil {
		// A malformed queue is the guest's fault, and stops only this device.
		d.transport.Break()
	}
	d.transport.Announce()
	return true
}

func (d *Device) receive() {
	// A stream that is out of step cannot recover.
	defer d.link.Close()
	for frames := netstream.NewReader(d.link); ; {
		frame, err := frames.Next()
		if err != nil || !d.use(queueReceive, func(chain *virtio.Chain) int {
			size := len(header) + len(frame)
			if size > chain.Len() {
				// The driver counts an empty buffer as a length error.
				return 0
			}
			chain.Put(header[:])
			chain.Put(frame)
			return size
		}) {
			return
		}
	}
}

func (d *Device) transmit() {
	var stream []byte
	packet := make([]byte, len(header)+netstream.MaxFrame)
	for d.use(queueTransmit, func(chain *virtio.Chain) int {
		if size := chain.Len(); size > len(header) && size <= len(packet) {
			chain.Get(packet[:size])
			stream = netstream.Append(stream, packet[len(header):size])
		}
		return 0
	}) {
		_, _ = d.link.Write(stream)
		stream = stream[:0]
	}
}
