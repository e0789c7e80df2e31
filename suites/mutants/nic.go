package mutants

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/vmm"
)

// nicAddress is where the in-tree board has the NIC's registers.
const nicAddress = 0xd0002000

// nicQueue is one of the NIC's virtqueues in a clone's memory, with the device's place in it at the boundary.
type nicQueue struct {
	Size, Descriptors, Available, Used uint64
	Next                               uint16
	ram                                []byte
}

func (m *machine) nicQueue(index int) nicQueue {
	var devices struct {
		Slots struct {
			NIC struct{ Transport struct{ Queues [2]nicQueue } }
		}
	}
	_ = json.Unmarshal(m.saved.Devices, &devices) // The restore itself refuses state that does not parse.
	queue := devices.Slots.NIC.Transport.Queues[index]
	queue.ram = m.low
	return queue
}

// pending counts the chains that waited for the device at the boundary.
func (q nicQueue) pending() uint16 { return binary.LittleEndian.Uint16(q.ram[q.Available+2:]) - q.Next }

// hide keeps those chains from the device until the driver adds another, as a lost notification does.
func (q nicQueue) hide() { binary.LittleEndian.PutUint16(q.ram[q.Available+2:], q.Next) }

// firstFrame returns the first buffer that the device has filled since the boundary, or nil.
func (q nicQueue) firstFrame() []byte {
	le := binary.LittleEndian
	if le.Uint16(q.ram[q.Used+2:]) == q.Next {
		return nil
	}
	entry := q.ram[q.Used+4+uint64(q.Next)%q.Size*8:]
	return q.ram[le.Uint64(q.ram[q.Descriptors+uint64(le.Uint32(entry))*descriptorSize:]):][:le.Uint32(entry[4:])]
}

// withNIC turns a fault into one that strikes in a clone with a NIC, once its state is loaded.
func withNIC(fault func(*machine)) func(*machine) {
	return restoring(func(m *machine) {
		if m.Options.Link != "" {
			m.after(vmm.PhaseTimers, sync.OnceFunc(func() { fault(m) }))
		}
	})
}

// inheritingLink gives each clone the link of the VM that its snapshot was taken from, if this process took it.
func inheritingLink(a *target) {
	// links has the devices of each VM by its name, and of each snapshot by its path.
	var links sync.Map
	a.editRestore(func(_ context.Context, r *adapter.RestoreRequest) {
		if devices, found := links.Load(r.Snapshot); found {
			r.Machine.Devices = devices.([]adapter.Device)
		}
		links.Store(r.VM, r.Machine.Devices)
	})
	a.snapshot = func(ctx context.Context, r adapter.SnapshotRequest) error {
		if devices, found := links.Load(r.VM); found {
			links.Store(r.Path, devices)
		}
		return a.Target.Snapshot(ctx, r)
	}
}

var nicMutants = []Mutant{
	{
		ID: "receive-buffers-lost", Title: "A clone's NIC forgets the buffers that its source had been offered", Requirements: of("NET-1"), Aim: of("net/idle-queues"),
		vm: withNIC(func(m *machine) { m.nicQueue(receiveQueue).hide() }),
	},
	{
		ID: "early-frame-corrupt", Title: "A frame that arrives before a clone runs is changed", Requirements: of("NET-1"), Aim: of("net/arriving-frames"),
		vm: withNIC(func(m *machine) {
			queue := m.nicQueue(receiveQueue)
			m.beforeRun(sync.OnceFunc(func() {
				time.Sleep(200 * time.Millisecond) // for the device to deliver what waited
				if frame := queue.firstFrame(); frame != nil {
					frame[len(frame)-1]++
				}
			}))
		}),
	},
	{
		ID: "refill-unnoticed", Title: "A NIC that had no buffers at the boundary never hears of new ones", Requirements: of("NET-1"), Aim: of("net/full-receive-queue"),
		vm: withNIC(func(m *machine) {
			if queue := m.nicQueue(receiveQueue); queue.pending() == 0 {
				m.watchBus(watchedBus{onMemory: func(address uint64, data []byte) bool {
					kick := address == nicAddress+queueNotify && data[0] == receiveQueue
					if kick {
						queue.hide()
					}
					return kick
				}})
			}
		}),
	},
	{
		ID: "transmit-not-kicked", Title: "A clone's NIC does not look at the frames that were queued at the boundary", Requirements: of("NET-1"), Aim: of("net/full-transmit-queue"),
		vm: withNIC(func(m *machine) { m.nicQueue(transmitQueue).hide() }),
	},
	{
		ID: "link-inherited", Title: "A clone is attached to its source's link", Requirements: of("NET-1"), Aim: of("net/own-link"),
		target: inheritingLink,
	},
}
