// Package blk is a virtio block device (VIRTIO 1.2, section 5.2) on a raw image.
//
// One goroutine serves the requests in order, each of them whole. So a quiesced device has no request in hand: each is
// either complete or still in the guest's available ring, and the transport's state is all that there is to save.
package blk

import (
	"encoding/binary"
	"io"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/vmm/internal/device/virtio"
	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

// SectorSize is the unit of a disk's size, and of each request.
const SectorSize = 512

const (
	deviceID = 2

	featureSizeMax, featureSegMax, featureReadOnly, featureFlush = 1 << 1, 1 << 2, 1 << 5, 1 << 9
	features                                                     = featureSizeMax | featureSegMax | featureFlush

	// These bound the time for which one request can keep a pause waiting.
	maxSegmentBytes, maxSegments = 1 << 20, 32
)

var le = binary.LittleEndian

// Image is a disk's content.
type Image interface {
	io.ReaderAt
	io.WriterAt
	Sync() error
}

// Config connects a device to its machine.
type Config struct {
	Memory *guestmem.Memory
	// Interrupt is called with the device locked.
	Interrupt func()
	Image     Image
	Sectors   uint64
	// Rate is the most requests to serve in a second. Zero means no limit.
	Rate int
	// ReadOnly tells the driver that the image takes no writes.
	ReadOnly bool
}

// Device is safe for concurrent use.
type Device struct {
	config Config
	// kicks wakes the worker, which ends with closed and then closes ended.
	kicks, closed, ended chan struct{}
	closing              sync.Once

	// mu is held for a whole request.
	mu        sync.Mutex
	transport *virtio.Transport
	running   bool
}

// New returns a quiesced device.
func New(config Config) *Device {
	space := le.AppendUint32(le.AppendUint32(le.AppendUint64(nil, config.Sectors), maxSegmentBytes), maxSegments)
	offered := uint64(features)
	if config.ReadOnly {
		offered |= featureReadOnly
	}
	d := &Device{
		config: config, kicks: make(chan struct{}, 1), closed: make(chan struct{}), ended: make(chan struct{}),
		transport: virtio.New(virtio.Config{
			DeviceID: deviceID, Queues: 1, Features: offered, Space: space, Memory: config.Memory, Interrupt: config.Interrupt,
		}),
	}
	go d.work()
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
		d.kick()
	}
}

// SetRunning lets the device use guest memory and the image, or stops it from doing so. A device that starts looks at
// its queue, because the guest does not repeat a notification from before the boundary.
func (d *Device) SetRunning(running bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running = running
	d.kick()
}

// Close stops the device for good, and leaves the image open. It may be repeated.
func (d *Device) Close() {
	d.closing.Do(func() { close(d.closed) })
	<-d.ended
}

func (d *Device) kick() {
	select {
	case d.kicks <- struct{}{}:
	default:
	}
}

func (d *Device) work() {
	defer close(d.ended)
	for {
		select {
		case <-d.closed:
			return
		case <-d.kicks:
		}
		if !d.serveNext() {
			continue
		}
		d.kick()
		if d.config.Rate > 0 {
			select {
			case <-d.closed:
				return
			case <-time.After(time.Second / time.Duration(d.config.Rate)):
			}
		}
	}
}

// serveNext serves one request, if one waits.
func (d *Device) serveNext() (served bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.running {
		return false
	}
	queue := d.transport.Queue(0)
	if served = d.transport.Live() && queue.Pending() > 0; served && queue.Exchange(d.serve) != nil {
		d.transport.Break()
	}
	d.transport.Announce()
	return served
}
