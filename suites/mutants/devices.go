package mutants

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

const (
	consoleData = 0x3f8
	// queueNotify is the register of a virtio-mmio device through which the guest kicks a queue.
	queueNotify                             = 0x50
	receiveQueue, transmitQueue, eventQueue = 0, 1, 2
	descriptorSize                          = 16
)

// savedVsock is what the faults here need of the vsock device's state.
type savedVsock struct {
	Transport struct {
		Queues [3]struct{ Size, Descriptors, Used uint64 }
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

// dropKicks keeps the guest's packets from the vsock device.
func (m *machine) dropKicks() {
	m.watchBus(watchedBus{onMemory: func(address uint64, data []byte) bool {
		return address&0xfff == queueNotify && data[0] == transmitQueue
	}})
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
			m.rewrite(func(s *snapshot.State) {
				s.Devices = regexp.MustCompile(`,"orphans":\[.*?]`).ReplaceAll(s.Devices, nil)
			})
			m.beforeRun(sync.OnceFunc(m.hideTransportReset))
		}),
	},
	{
		ID: "queue-kick-lost", Title: "A queue that was busy at the boundary never gets another kick", Requirements: of("LIFE-4"), Aim: of("life/connections"),
		Also: of("LIFE-5"),
		vm: restoring(func(m *machine) {
			if m.hadOutgoingConnection() {
				m.dropKicks()
			}
		}),
	},
}
