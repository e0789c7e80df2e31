package mutants

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/vmm"
)

// editID changes each ID that is drawn for a clone.
func editID(edit func(m *machine, id []byte)) func(*machine) {
	return restoring(func(m *machine) {
		m.wrapSource(&m.Options.Generations, func(id []byte, n int, err error) (int, error) {
			edit(m, id)
			return n, err
		})
	})
}

// publishQuietly publishes the ID without its interrupt.
func (m *machine) publishQuietly(then func()) {
	var publishing atomic.Bool
	m.onSendMSI = publishing.Load
	m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
		publishing.Store(phase == vmm.PhasePublish)
		defer publishing.Store(false)
		err := run()
		if phase == vmm.PhasePublish && err == nil {
			then()
		}
		return err
	}
}

// countingSources holds the generation of each VM whose guest has written records of the console counter.
var countingSources sync.Map

// publishLate leaves the parent's bytes in the ID, from an offset on.
func publishLate(from int) func(*machine) {
	return lateBy3Records(func(m *machine) (fix func()) {
		device := m.device()
		copy(device[from:], m.saved.Generation[from:])
		return func() { copy(device, m.generation[:]) }
	})
}

// lateBy3Records corrupts the generation ID or the VMClock in guest memory, until the clone has written three records
// of a console counter. It is late by the guest's progress and not by a time, so that the host's speed does not matter.
func lateBy3Records(corrupt func(*machine) (fix func())) func(*machine) {
	return restoring(func(m *machine) {
		const recordEnd, lateBy = '}', 3
		fix := func() {}
		if _, counting := countingSources.Load(m.saved.Generation); counting && m.Restore.SkipRepair {
			m.after(vmm.PhasePublish, func() { fix = corrupt(m) })
		}
		var records atomic.Int32
		m.watchBus(watchedBus{onPort: func(port uint16, data []byte) {
			if port != consoleData || data[0] != recordEnd {
				return
			}
			countingSources.Store(m.generation, true)
			if records.Add(1) == lateBy {
				fix()
			}
		}})
	})
}

// idsDrawn counts the IDs of this process.
var idsDrawn atomic.Uint64

// numberedID makes each ID of a number that never repeats, also in another process.
func numberedID(next func() uint64) func(*machine) {
	return editID(func(_ *machine, id []byte) {
		copy(id, "numbered")
		binary.LittleEndian.PutUint64(id[8:], next())
	})
}

// nextInode returns the number of a new anonymous pipe, which Linux takes from one counter for the whole host.
func nextInode() uint64 {
	var ends [2]int
	var stat unix.Stat_t
	if unix.Pipe2(ends[:], unix.O_CLOEXEC) == nil {
		_ = errors.Join(unix.Fstat(ends[0], &stat), unix.Close(ends[0]), unix.Close(ends[1]))
	}
	return stat.Ino
}

// nextThread stands in for the process that most VMMs start for each clone. The thread ends with its goroutine.
func nextThread() uint64 {
	number := make(chan int)
	go func() {
		runtime.LockOSThread()
		number <- unix.Gettid()
	}()
	return uint64(<-number)
}

var generationMutants = []Mutant{
	{
		ID: "same-id-twice", Title: "Every clone gets the same new ID", Requirements: of("GEN-1"), Also: of("REP-2", "LIFE-6"), Aim: of("gen/fresh-id"),
		vm: editID(func(m *machine, id []byte) {
			for i := range id {
				id[i] = m.saved.Generation[i] + 1
			}
		}),
	},
	{
		ID: "id-from-counter", Title: "IDs come from a counter that every process starts alike", Requirements: of("GEN-1"), Aim: of("gen/fresh-id"),
		vm: editID(func(m *machine, id []byte) {
			copy(id, m.saved.Generation[:])
			binary.LittleEndian.PutUint64(id, binary.LittleEndian.Uint64(id)+idsDrawn.Add(1))
		}),
	},
	{
		ID: "id-from-host-counter", Title: "IDs come from a counter that outlives the VMM's process", Requirements: of("GEN-1"), Aim: of("gen/fresh-id"),
		vm: numberedID(nextInode),
	},
	{
		ID: "id-from-time", Title: "The ID is the time of the restore", Requirements: of("GEN-1"), Aim: of("gen/fresh-id"),
		vm: numberedID(func() uint64 { return uint64(time.Now().UnixNano()) }),
	},
	{
		ID: "id-from-process-number", Title: "The ID is the number of the process or thread that restores", Requirements: of("GEN-1"), Aim: of("gen/fresh-id"),
		vm: numberedID(nextThread),
	},
	{
		ID: "id-not-published", Title: "The new ID is drawn and reported, but the guest keeps its parent's",
		Requirements: of("GEN-1"), Also: of("LIFE-5", "GEN-2"), Aim: of("gen/fresh-id"),
		vm: restoring(func(m *machine) { m.publishQuietly(func() { copy(m.device(), m.saved.Generation[:]) }) }),
	},
	{
		ID: "id-of-64-bits", Title: "Half of the ID is zero", Requirements: of("GEN-1"), Aim: of("gen/id-from-source"),
		vm: editID(func(_ *machine, id []byte) { clear(id[8:]) }),
	},
	{
		ID: "bad-id-replaced", Title: "A source that returns the parent's ID goes unreported", Requirements: of("GEN-1"), Aim: of("gen/bad-source"),
		vm: editID(func(m *machine, id []byte) {
			if protocol.Generation(id) == m.saved.Generation {
				_, _ = rand.Read(id)
			}
		}),
	},
	{
		ID: "id-without-notice", Title: "The ID changes, but the guest is not notified", Requirements: of("GEN-2"), Aim: of("gen/guest-learns", "gen/kernel-random"),
		vm: restoring(func(m *machine) {
			// A repair would wait for the kernel's reseed until it counted as a hang.
			if m.Restore.SkipRepair {
				m.publishQuietly(func() {})
			}
		}),
	},
	{
		ID: "id-device-unbound", Title: "The device has no ACPI ID that the kernel's driver knows",
		Requirements: of("GEN-2"), Aim: of("gen/guest-learns"), ownTemplates: true,
		vm: func(m *machine) {
			m.after(vmm.PhaseLoad, func() {
				tables := m.low[:1<<20]
				if id := bytes.Index(tables, []byte("VMGENCTR")); id >= 0 && m.Boot != nil {
					copy(tables[bytes.LastIndex(tables[:id], []byte("_CID")):], "XCID")
				}
			})
		},
	},
	{
		ID: "id-after-start", Title: "The ID is put in place just after the VPs start", Requirements: of("GEN-2"), Aim: of("gen/in-place-first"),
		vm: publishLate(0),
	},
	{
		ID: "half-id-after-start", Title: "The second half of the ID is put in place just after the VPs start",
		Requirements: of("GEN-2"), Aim: of("gen/in-place-first"),
		vm: publishLate(8),
	},
	{
		ID: "id-changes-on-resume", Title: "A resume gives the VM another ID", Requirements: of("GEN-3"), Aim: of("gen/same-after-pause"),
		vm: onResume(func(m *machine) { m.device()[0]++ }),
	},
	{
		ID: "id-changes-in-source", Title: "A snapshot gives its source another ID", Requirements: of("GEN-3"), Aim: of("gen/same-in-source"),
		vm: func(m *machine) { m.after(vmm.PhaseThaw, func() { m.device()[0]++ }) },
	},
}
