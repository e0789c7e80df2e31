package mutants

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

// afterFailedCapture is a fault that strikes once the real undo is done.
func afterFailedCapture(spoil func(context.Context, adapter.Target, adapter.SnapshotRequest)) func(adapter.Target) adapter.Target {
	return onSnapshot(func(ctx context.Context, inner adapter.Target, r adapter.SnapshotRequest) error {
		err := inner.Snapshot(ctx, r)
		if err != nil {
			spoil(ctx, inner, r)
		}
		return err
	})
}

// hideTransportReset turns the event that the vsock device has just sent into one that Linux ignores.
func (m *machine) hideTransportReset() {
	var devices struct {
		Vsock struct {
			Transport struct {
				Queues []struct{ Size, Descriptors uint64 }
			}
		}
	}
	const eventQueue, descriptorSize = 2, 16
	if json.Unmarshal(m.saved.Devices, &devices) != nil || len(devices.Vsock.Transport.Queues) <= eventQueue {
		return
	}
	queue := devices.Vsock.Transport.Queues[eventQueue]
	for descriptor := range slices.Chunk(m.low[queue.Descriptors:][:queue.Size*descriptorSize], descriptorSize) {
		if buffer := binary.LittleEndian.Uint64(descriptor); buffer != 0 {
			m.low[buffer] = 0xff
		}
	}
}

var lifecycleMutants = []Mutant{
	{
		ID: "load-error-swallowed", Title: "A VP whose state cannot be loaded is started all the same", Requirements: of("LIFE-1"), Aim: of("life/restore-faults"),
		vm: restoring(func(m *machine) {
			m.onLoad = func(vp *processor, state *backend.VPState) error {
				_ = vp.VP.Load(state)
				return nil
			}
		}),
	},
	{
		ID: "one-vp-started-early", Title: "VP 0 starts before the others are known to be able to",
		Requirements: of("LIFE-1"), Aim: of("life/resume-faults"),
		vm: restoring(func(m *machine) {
			m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
				// The lifecycle's trial entry is the one whose context is already done.
				trial := ctx.Err() != nil
				err := vp.VP.Run(ctx, bus)
				if err == nil && trial && vp.index == 0 {
					err = vp.runFor(20*time.Millisecond, bus)
				}
				return err
			}
		}),
	},
	{
		ID: "cancelled-resume-skips", Title: "A cancelled resume skips its phases and reports success", Requirements: of("LIFE-1"), Aim: of("life/resume-cancelled"),
		vm: restoring(func(m *machine) {
			m.onPhase = func(_ context.Context, _ vmm.Phase, run func() error) error {
				if err := run(); m.starts == 0 || !errors.Is(err, context.Canceled) {
					return err
				}
				return nil
			}
		}),
	},
	{
		ID: "failed-vp-ignored", Title: "When one VP fails, the others run on", Requirements: of("LIFE-1"), Aim: of("life/resume-faults"),
		vm: restoring(func(m *machine) {
			m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
				if err := vp.VP.Run(ctx, bus); ctx.Err() != nil {
					return err
				}
				return nil
			}
		}),
	},
	{
		ID: "undo-error-dropped", Title: "Only the first of two errors is reported", Requirements: of("LIFE-1"), Aim: of("life/undo-fails"),
		target: onFailedRestore(func(_ adapter.RestoreRequest, failure *adapter.Error) { failure.Undo = "" }),
	},
	{
		ID: "partial-snapshot-left", Title: "A failed capture leaves its directory", Requirements: of("LIFE-2"), Aim: of("life/capture-faults"),
		target: afterFailedCapture(func(_ context.Context, _ adapter.Target, r adapter.SnapshotRequest) {
			_ = os.Mkdir(r.Path+".tmp", 0o700)
		}),
	},
	{
		ID: "source-left-paused", Title: "A failed capture leaves the source paused", Requirements: of("LIFE-2"), Aim: of("life/capture-cancelled"),
		target: afterFailedCapture(func(ctx context.Context, inner adapter.Target, r adapter.SnapshotRequest) {
			_ = inner.Pause(ctx, adapter.Request{VM: r.VM})
		}),
	},
	{
		ID: "workload-left-frozen", Title: "A failed capture leaves the workload held", Requirements: of("LIFE-2"), Aim: of("life/prepare-fails"),
		target: afterFailedCapture(func(ctx context.Context, inner adapter.Target, r adapter.SnapshotRequest) {
			_ = inner.Prepare(ctx, adapter.Request{VM: r.VM})
		}),
	},
	{
		ID: "snapshot-overwritten", Title: "A capture first removes what is at its destination", Requirements: of("LIFE-2"), Aim: of("life/bad-destination"),
		target: onSnapshot(func(ctx context.Context, inner adapter.Target, r adapter.SnapshotRequest) error {
			_ = os.RemoveAll(r.Path)
			return inner.Snapshot(ctx, r)
		}),
	},
	{
		ID: "shared-clone-memory", Title: "Clones map their snapshot's memory shared", Requirements: of("LIFE-3"), Aim: of("life/private-memory"), spoils: true,
		vm: restoring(func(m *machine) {
			m.onMapMemory = func(address uint64, memory []byte) []byte {
				if file, err := os.OpenFile(filepath.Join(m.Snapshot, "memory"), os.O_RDWR, 0); err == nil && address == 0 {
					mapShared(memory, file)
					file.Close()
				}
				return memory
			}
		}),
	},
	{
		ID: "high-memory-misplaced", Title: "Memory above 4 GiB is read from the wrong offset", Requirements: of("LIFE-3"), Aim: of("life/high-memory"),
		vm: restoring(func(m *machine) {
			m.onMapMemory = func(address uint64, memory []byte) []byte {
				if address > 0 {
					return memory[os.Getpagesize():]
				}
				return memory
			}
		}),
	},
	{
		ID: "second-wall-clock-stale", Title: "The clone of a clone gets an old wall clock", Requirements: of("LIFE-3"), Aim: of("life/clone-of-clone"),
		vm: secondGeneration(staleWallClock),
	},
	{
		ID: "access-repeated", Title: "A port write in flight at the boundary is made again after it", Requirements: of("LIFE-4"), Aim: of("life/access-once"),
		vm: restoring(func(m *machine) {
			m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
				const consoleData = 0x3f8
				var port uint16
				var last []byte
				// The write is in flight if it is the last thing that the VP did before it was stopped.
				watched := watchedBus{Bus: bus, onPort: func(at uint16, data []byte) { port, last = at, slices.Clone(data) }}
				if err := vp.VP.Run(ctx, watched); err != nil || port != consoleData {
					return err
				}
				return bus.WritePort(port, last)
			}
		}),
	},
	{
		ID: "no-transport-reset", Title: "The guest is not told that its connections are gone", Requirements: of("LIFE-4"), Aim: of("life/connections"),
		vm: restoring(func(m *machine) {
			// The device tells the guest twice: of each connection, and of all at once.
			m.rewrite(func(s *snapshot.State) {
				s.Devices = regexp.MustCompile(`,"orphans":\[.*?]`).ReplaceAll(s.Devices, nil)
			})
			var hidden sync.Once
			m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
				if ctx.Err() == nil {
					hidden.Do(m.hideTransportReset)
				}
				return vp.VP.Run(ctx, bus)
			}
		}),
	},
	{
		ID: "queue-kick-lost", Title: "A queue that was busy at the boundary never gets another kick", Requirements: of("LIFE-4"), Aim: of("life/connections"),
		vm: restoring(func(m *machine) {
			if !m.Restore.SkipRepair {
				return // That is the source which the case sets up.
			}
			m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
				const queueNotify, transmitQueue = 0x50, 1
				return vp.VP.Run(ctx, watchedBus{Bus: bus, onMemory: func(address uint64, data []byte) bool {
					return address&0xfff == queueNotify && data[0] == transmitQueue
				}})
			}
		}),
	},
}
