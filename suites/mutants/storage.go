package mutants

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/internal/sparse"
	"github.com/clonecheck/clonecheck/vmm"
)

// stampedPages returns the stamped pages among those that this process has faulted in, by their offset.
func stampedPages(memory []byte) map[int][]byte {
	pages := map[int][]byte{}
	entries, _ := probe.PageMap(memory)
	for number, entry := range entries {
		const present = 1 << 63
		if page := memory[number*pageSize:][:pageSize]; entry&present != 0 && isStamped(page) {
			pages[number*pageSize] = page
		}
	}
	return pages
}

// losingDirtyLog saves only the pages that were written since it last read its log, which a failed capture reads too.
func losingDirtyLog(m *machine) {
	logged, saved := map[int][]byte{}, map[int][]byte{}
	m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
		if phase != vmm.PhaseCapture {
			return run()
		}
		var dirty []int
		for offset, page := range stampedPages(m.low) {
			if !bytes.Equal(page, logged[offset]) {
				logged[offset], dirty = slices.Clone(page), append(dirty, offset)
			} else if !bytes.Equal(page, saved[offset]) {
				defer copy(page, logged[offset])
				copy(page, saved[offset])
			}
		}
		err := run()
		if err == nil {
			for _, offset := range dirty {
				saved[offset] = logged[offset]
			}
		}
		return err
	}
}

// ignoring has a phase succeed in spite of the errors that it picks.
func ignoring(phase vmm.Phase, picks func(error) bool) func(*machine) {
	return restoring(func(m *machine) {
		m.onPhase = func(_ context.Context, now vmm.Phase, run func() error) error {
			if err := run(); err != nil && (now != phase || !picks(err)) {
				return err
			}
			return nil
		}
	})
}

// readingUnchecked reads one page of the clone from its file, and does not look at the result.
func readingUnchecked(m *machine) {
	m.after(vmm.PhaseCreate, func() {
		file, err := os.Open(filepath.Join(m.Snapshot, "memory"))
		if err != nil {
			return
		}
		defer file.Close()
		for offset := 0; offset < len(m.low); offset += 64 * pageSize {
			if page := m.low[offset:][:pageSize]; isStamped(page) {
				clear(page)
				_, _ = file.ReadAt(page, int64(offset))
				return
			}
		}
	})
}

// overwritingInPlace writes a snapshot into the files of the one at its destination.
func overwritingInPlace(a *target) {
	a.snapshot = func(ctx context.Context, r adapter.SnapshotRequest) error {
		earlier := r.Path
		files, _ := os.ReadDir(earlier)
		if len(files) == 0 {
			return a.Target.Snapshot(ctx, r)
		}
		r.Path += ".new"
		defer os.RemoveAll(r.Path)
		if err := a.Target.Snapshot(ctx, r); err != nil {
			return err
		}
		for _, file := range files {
			if err := writeOver(filepath.Join(earlier, file.Name()), filepath.Join(r.Path, file.Name())); err != nil {
				return &adapter.Error{Message: err.Error(), Cause: adapter.CauseStorage}
			}
		}
		return nil
	}
}

func writeOver(earlier, later string) error {
	from, err := os.Open(later)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(earlier, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer to.Close()
	return sparse.Walk(from, func(at int64, data []byte) error {
		_, err := to.WriteAt(data, at)
		return err
	})
}

var storageMutants = []Mutant{
	{
		ID: "dirty-log-lost", Title: "A capture that fails forgets which pages were written before it", Outside: true,
		Requirements: of("LIFE-2"), Aim: of("life/write-faults"),
		vm: restoring(losingDirtyLog),
	},
	{
		ID: "write-error-swallowed", Title: "A capture reports success although the disk filled up", Outside: true,
		Requirements: of("LIFE-2"), Aim: of("life/write-faults"),
		vm: ignoring(vmm.PhaseCapture, func(err error) bool { return errors.Is(err, observer.ErrDiskFull) }),
	},
	{
		ID: "overwritten-in-place", Title: "A capture writes into the files of the snapshot at its destination",
		Requirements: of("LIFE-2"), Aim: of("life/snapshot-replaced", "life/snapshot-in-use"),
		target: overwritingInPlace,
	},
	{
		ID: "read-error-swallowed", Title: "A restore does not check a read of the memory file", Outside: true,
		Requirements: of("LIFE-1"), Aim: of("life/read-faults"),
		vm: restoring(readingUnchecked),
	},
	{
		ID: "device-error-swallowed", Title: "A clone starts although a device's state cannot be loaded",
		Requirements: of("LIFE-1"), Aim: of("life/device-state"),
		vm: ignoring(vmm.PhaseLoad, func(err error) bool { return strings.Contains(err.Error(), "device state") }),
	},
}
