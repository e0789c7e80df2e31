package mutants

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

const (
	consoleData, consoleIER = 0x3f8, 0x3f9
	// vsockBase is the address of the vsock device's registers.
	vsockBase = 0xd0000000
	// queueNotify is the register of a virtio-mmio device through which the guest kicks a queue.
	queueNotify                             = 0x50
	receiveQueue, transmitQueue, eventQueue = 0, 1, 2
	descriptorSize                          = 16
)

// savedVsock is what the faults here need of the vsock device's state.
type savedVsock struct {
	Transport struct {
		Queues [3]struct{ Size, Descriptors, Available, Used uint64 }
	}
	// Orphans is the connections that were open at the boundary.
	Orphans []struct{ Host, Guest uint32 }
}

func (m *machine) vsock() savedVsock {
	var devices struct{ Vsock savedVsock }
	_ = json.Unmarshal(m.saved.Devices, &devices) // The restore itself refuses state that does not parse.
	return devices.Vsock
}

// hadOutgoingConnection says whether a connection that the guest opened was open at the boundary.
func (m *machine) hadOutgoingConnection() bool {
	// The host's own connections come from ports far above those that it listens on.
	return slices.ContainsFunc(m.vsock().Orphans, func(c struct{ Host, Guest uint32 }) bool { return c.Host < 1<<16 })
}

// hideTransportReset turns the event that the vsock device has just sent into one that Linux ignores.
func (m *machine) hideTransportReset() {
	queue := m.vsock().Transport.Queues[eventQueue]
	for descriptor := range slices.Chunk(m.low[queue.Descriptors:][:queue.Size*descriptorSize], descriptorSize) {
		if buffer := binary.LittleEndian.Uint64(descriptor); buffer != 0 {
			m.low[buffer] = 0xff
		}
	}
}

// editDevices changes the JSON of the devices' state on its way into a clone.
func editDevices(pattern, replacement string) func(*machine) {
	return restoring(func(m *machine) {
		m.rewrite(func(s *snapshot.State) {
			s.Devices = regexp.MustCompile(pattern).ReplaceAll(s.Devices, []byte(replacement))
		})
	})
}

// ringIndex returns the bytes of a ring's idx field.
func (m *machine) ringIndex(ring uint64) []byte { return m.low[ring+2:][:2] }

// losingQueuedKick is a device that takes its kicks from an ioeventfd, and does not look at the queue after a restore.
func losingQueuedKick(m *machine) {
	queue := m.vsock().Transport.Queues[transmitQueue]
	if queue.Size == 0 {
		return
	}
	var deaf atomic.Bool
	m.watchBus(watchedBus{onMemory: func(address uint64, data []byte) bool {
		if address != vsockBase+queueNotify || data[0] != transmitQueue || !deaf.Load() {
			return false
		}
		// A connection from the host makes the device look at the queue. The guest's answer stands for it here.
		const operationOffset, response = 30, 2
		last := uint64(binary.LittleEndian.Uint16(m.ringIndex(queue.Available))-1) % queue.Size
		head := uint64(binary.LittleEndian.Uint16(m.low[queue.Available+4+2*last:]))
		if packet := binary.LittleEndian.Uint64(m.low[queue.Descriptors+head*descriptorSize:]); m.low[packet+operationOffset] == response {
			deaf.Store(false)
		}
		return deaf.Load()
	}})
	m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
		switch {
		case phase == vmm.PhaseQuiesce && !deaf.Swap(true):
			// The device's thread stops before the vCPUs do.
			defer deaf.Store(false)
			time.Sleep(100 * time.Millisecond)
		case phase == vmm.PhaseLoad:
			// With VIRTIO_F_EVENT_IDX, a guest that is ahead of its device does not kick again.
			deaf.Store(!bytes.Equal(m.ringIndex(queue.Available), m.ringIndex(queue.Used)))
		}
		return run()
	}
}

// deliveringBeforeReset makes the device think that the guest has taken the transport reset, before any vCPU has run.
func deliveringBeforeReset(m *machine) {
	queue := m.vsock().Transport.Queues[eventQueue]
	var once sync.Once
	m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
		if live(ctx) && m.Restore.SkipRepair && queue.Size > 0 {
			once.Do(func() {
				index := m.ringIndex(queue.Available)
				offered := binary.LittleEndian.Uint16(index)
				binary.LittleEndian.PutUint16(index, offered+1)
				_ = bus.WriteMemory(vsockBase+queueNotify, []byte{eventQueue, 0, 0, 0})
				binary.LittleEndian.PutUint16(index, offered)
				time.Sleep(200 * time.Millisecond) // for the device to deliver what waited
			})
		}
		return vp.VP.Run(ctx, bus)
	}
}

// losingPausedInput empties the data packets that the device delivers between a pause and the vCPUs' next run.
func losingPausedInput(m *machine) {
	queue := m.vsock().Transport.Queues[receiveQueue]
	const headerSize, usedEntrySize = 44, 8
	delivered := func() uint16 { return binary.LittleEndian.Uint16(m.low[queue.Used+2:]) }
	lose := func() {}
	m.after(vmm.PhaseQuiesce, func() {
		first := delivered()
		lose = sync.OnceFunc(func() {
			time.Sleep(100 * time.Millisecond) // for the device to deliver what waited
			for next := first; next != delivered(); next++ {
				length := m.low[queue.Used+4+uint64(next)%queue.Size*usedEntrySize+4:]
				if binary.LittleEndian.Uint32(length) > headerSize {
					binary.LittleEndian.PutUint32(length, 0)
					return
				}
			}
		})
	})
	m.beforeRun(func() { lose() })
}

var deviceMutants = []Mutant{
	{
		ID: "access-repeated", Title: "A port write in flight at the boundary is made again after it", Requirements: of("LIFE-4"), Aim: of("life/access-once"),
		vm: restoring(func(m *machine) {
			m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
				var port uint16
				var last []byte
				// The write is in flight if it is the last thing that the vCPU did before it was stopped.
				watched := watchedBus{Bus: bus, onPort: func(at uint16, data []byte) { port, last = at, slices.Clone(data) }}
				if err := vp.VP.Run(ctx, watched); err != nil || port != consoleData {
					return err
				}
				return bus.WritePort(port, last)
			}
		}),
	},
	{
		ID: "paused-input-lost", Title: "A packet that waited for the guest during a pause is lost", Requirements: of("LIFE-4"), Aim: of("life/input-once"),
		vm: restoring(losingPausedInput),
	},
	{
		ID: "no-transport-reset", Title: "The guest is not told that its connections are gone", Requirements: of("LIFE-4"), Aim: of("life/connections"),
		vm: restoring(func(m *machine) {
			// The device tells the guest twice: of each connection, and of all at once.
			editDevices(`,"orphans":\[.*?]`, "")(m)
			m.beforeRun(sync.OnceFunc(m.hideTransportReset))
		}),
	},
	{
		ID: "queue-kick-lost", Title: "A queue that held a packet at the boundary never gets another kick", Requirements: of("LIFE-4"), Aim: of("life/queued-packet"),
		Also: of("LIFE-5"),
		vm:   restoring(losingQueuedKick),
	},
	{
		ID: "unread-input-lost", Title: "The UART's receive FIFO is not saved", Requirements: of("LIFE-4"), Aim: of("life/unread-input"),
		vm: editDevices(`,"looped":"[^"]*"`, ""),
	},
	{
		ID: "uart-not-saved", Title: "A clone's UART is a new one, with only the interrupt for input enabled", Requirements: of("LIFE-5"), Aim: of("life/busy-uart"),
		Also: of("LIFE-4"),
		vm:   editDevices(`"ier":[^}]*`, `"ier":1,"mcr":2`),
	},
	{
		ID: "console-deaf", Title: "A clone's UART does not interrupt for input", Requirements: of("LIFE-5"), Aim: of("life/console-input"),
		vm: restoring(func(m *machine) {
			const received = 0x01
			m.watchBus(watchedBus{onPort: func(port uint16, data []byte) {
				if port == consoleIER {
					data[0] &^= received
				}
			}})
		}),
	},
	{
		ID: "vsock-port-reuse", Title: "A clone numbers the host's vsock ports from the start again", Requirements: of("LIFE-5"), Aim: of("life/port-reuse"),
		vm: editDevices(`"next_port":\d+`, `"next_port":1073741824`),
	},
	{
		ID: "delivery-before-reset", Title: "A clone's vsock device delivers packets before the guest has taken the transport reset",
		Requirements: of("LIFE-5"), Aim: of("life/early-connection"),
		vm: restoring(deliveringBeforeReset),
	},
	{
		ID: "ioapic-not-restored", Title: "The IOAPIC of a guest that was captured without the handshake comes back with every pin masked",
		Requirements: of("LIFE-5"), Aim: of("life/after-restore"),
		vm: restoring(func(m *machine) {
			// With the handshake, each case would wait for the restore's deadline.
			if m.saved.Guest == nil {
				const masked, pins = "65536", 24
				editDevices(`"routes":\[.*?]`, `"routes":[`+strings.Repeat(masked+",", pins-1)+masked+"]")(m)
			}
		}),
	},
}
