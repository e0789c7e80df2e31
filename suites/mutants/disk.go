package mutants

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

// watchedImage is a disk's image with faults, either of which may be nil.
type watchedImage struct {
	vmm.Image
	afterWrite func(data []byte, offset int64)
	syncErr    error
}

func (w watchedImage) WriteAt(data []byte, offset int64) (int, error) {
	n, err := w.Image.WriteAt(data, offset)
	if w.afterWrite != nil {
		w.afterWrite(data, offset)
	}
	return n, err
}

func (w watchedImage) Sync() error {
	if w.syncErr != nil {
		return w.syncErr
	}
	return w.Image.Sync()
}

// images holds the disk of each VM by its generation, and that of each snapshot's first clone by the snapshot's path.
var images sync.Map

// withSourceDisk is a fault of a clone's disk that needs its source's.
func withSourceDisk(fault func(own, source vmm.Image) vmm.Image) func(*machine) {
	return func(m *machine) {
		m.Options.Disk.Wrap = func(own vmm.Image) vmm.Image {
			if images.Store(m.generation, own); m.saved == nil {
				return own
			}
			if source, ok := images.Load(m.saved.Generation); ok {
				return fault(own, source.(vmm.Image))
			}
			return own
		}
	}
}

// losingAcknowledgedWrite erases a block of the round before the last one in the image.
func losingAcknowledgedWrite(m *machine) {
	m.Options.Disk.Wrap = func(image vmm.Image) vmm.Image {
		data, newest := new([probe.DiskRingBytes]byte), probe.DiskRound
		_, _ = image.ReadAt(data[:], 0)
		for _, block := range probe.DecodeDiskRing(data) {
			number, _, _ := block.Numbered()
			newest = max(newest, number)
		}
		_, _ = image.WriteAt(make([]byte, probe.DiskBlockBytes), int64(probe.DiskSlot(newest-probe.DiskRound))*probe.DiskBlockBytes)
		return image
	}
}

// abandoningWriteInService undoes the write that a pause has to wait for, and acknowledges it all the same.
func abandoningWriteInService(m *machine) {
	var pausing atomic.Bool
	m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
		pausing.Store(phase == vmm.PhaseQuiesce)
		defer pausing.Store(false)
		return run()
	}
	m.Options.Disk.Wrap = func(image vmm.Image) vmm.Image {
		return watchedImage{Image: image, afterWrite: func(data []byte, offset int64) {
			if pausing.Load() {
				_, _ = image.WriteAt(make([]byte, len(data)), offset)
			}
		}}
	}
}

// hidingQueuedRequests sets the available ring's index back, which the driver's next request would undo.
func hidingQueuedRequests(m *machine) {
	var devices struct {
		Slots struct {
			Disk struct {
				Transport struct {
					Queues []struct {
						Available uint64
						Next      uint16
					}
				}
			}
		}
	}
	_ = json.Unmarshal(m.saved.Devices, &devices) // The restore itself refuses state that does not parse.
	m.after(vmm.PhaseLoad, func() {
		for _, queue := range devices.Slots.Disk.Transport.Queues {
			binary.LittleEndian.PutUint16(m.low[queue.Available+2:], queue.Next)
		}
	})
}

var diskMutants = []Mutant{
	{
		ID: "disk-queue-reset", Title: "A restore sets the disk's place in its queue back to zero", Requirements: of("DISK-1"), Aim: of("disk/direct-io"),
		vm: restoring(func(m *machine) {
			if m.saved.Disk != nil {
				m.rewrite(func(s *snapshot.State) {
					s.Devices = regexp.MustCompile(`("disk":.*?"next":)\d+`).ReplaceAll(s.Devices, []byte("${1}0"))
				})
			}
		}),
	},
	{
		ID: "disk-copied-early", Title: "The snapshot of a clone lacks a write that was acknowledged", Requirements: of("DISK-1"), Aim: of("disk/direct-io"),
		vm: secondGeneration(losingAcknowledgedWrite),
	},
	{
		ID: "disk-copied-late", Title: "A clone's disk has what its source wrote after the snapshot", Requirements: of("DISK-1"), Aim: of("disk/cached-io"),
		Also: of("DISK-2"),
		vm: withSourceDisk(func(own, source vmm.Image) vmm.Image {
			data := make([]byte, probe.DiskRingBytes)
			n, _ := source.ReadAt(data, 0)
			_, _ = own.WriteAt(data[:n], 0)
			return own
		}),
	},
	{
		ID: "disk-flush-fails", Title: "A clone cannot flush its disk", Requirements: of("DISK-1"), Aim: of("disk/cached-io"),
		vm: restoring(func(m *machine) {
			m.Options.Disk.Wrap = func(image vmm.Image) vmm.Image { return watchedImage{Image: image, syncErr: unix.EBADF} }
		}),
	},
	{
		ID: "disk-write-abandoned", Title: "A write in service at the boundary is acknowledged and not made", Requirements: of("DISK-1"),
		Aim: of("disk/requests-in-service"), vm: abandoningWriteInService,
	},
	{
		ID: "disk-kick-lost", Title: "A clone's disk waits for a kick that its source has had", Requirements: of("DISK-1"), Aim: of("disk/requests-queued"),
		vm: restoring(hidingQueuedRequests),
	},
	{
		ID: "disk-shared-with-source", Title: "A clone writes to its source's disk", Requirements: of("DISK-2"), Aim: of("disk/private"), Also: of("DISK-1"),
		vm: withSourceDisk(func(own, source vmm.Image) vmm.Image {
			return watchedImage{Image: own, afterWrite: func(data []byte, offset int64) { _, _ = source.WriteAt(data, offset) }}
		}),
	},
	{
		ID: "disk-shared-by-clones", Title: "The clones of a snapshot share a disk", Requirements: of("DISK-2"), Aim: of("disk/private"),
		vm: restoring(func(m *machine) {
			m.Options.Disk.Wrap = func(own vmm.Image) vmm.Image {
				shared, _ := images.LoadOrStore(m.Snapshot, own)
				return shared.(vmm.Image)
			}
		}),
	},
	{
		ID: "disk-shared-with-snapshot", Title: "A clone writes to its snapshot's disk", Requirements: of("DISK-2"), Aim: of("disk/private"),
		vm: restoring(func(m *machine) {
			m.Options.Disk.Wrap = func(own vmm.Image) vmm.Image {
				return watchedImage{Image: own, afterWrite: func(data []byte, offset int64) {
					if saved, err := os.OpenFile(filepath.Join(m.Snapshot, snapshot.DiskFile), os.O_WRONLY, 0); err == nil {
						_, _ = saved.WriteAt(data, offset)
						saved.Close()
					}
				}}
			}
		}),
	},
}
