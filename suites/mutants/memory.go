package mutants

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/vmm"
)

const pageSize = 4096

// isStamped picks the pages that the faults here lose. The guest survives the loss of those, so only a case that
// compares its memory can notice.
func isStamped(page []byte) bool { return bytes.HasPrefix(page, []byte(probe.StampMagic)) }

// untouchedPages returns the pages of a mapping that this process has never faulted in.
func untouchedPages(memory []byte) (pages [][]byte) {
	entries, err := probe.PageMap(memory)
	if err != nil {
		return nil
	}
	for page, entry := range entries {
		const present = 1 << 63
		if entry&present == 0 {
			pages = append(pages, memory[page*pageSize:][:pageSize])
		}
	}
	return pages
}

func omittingUntouchedPages(m *machine) {
	m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
		if phase != vmm.PhaseCapture {
			return run()
		}
		// One page in 64 is enough, and spares the time that copying them all would take.
		for group := range slices.Chunk(untouchedPages(m.low), 64) {
			if page := group[0]; isStamped(page) {
				defer copy(page, slices.Clone(page))
				clear(page)
			}
		}
		return run()
	}
}

// savingFileNotRAM captures a clone's memory from the file that it was mapped from.
func savingFileNotRAM(m *machine) {
	m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
		if phase != vmm.PhaseCapture {
			return run()
		}
		file, err := os.Open(filepath.Join(m.Snapshot, "memory"))
		if err != nil {
			return run()
		}
		defer file.Close()
		entries, _ := probe.PageMap(m.low) // Without them, the mutant survives.
		for number, entry := range entries {
			// A page of a private mapping that was written is no longer the file's.
			const present, ofFile = 1 << 63, 1 << 61
			if page := m.low[number*pageSize:][:pageSize]; entry&(present|ofFile) == present {
				defer copy(page, slices.Clone(page))
				_, _ = file.ReadAt(page, int64(number*pageSize))
			}
		}
		return run()
	}
}

// losingOnePage loses a page from the middle of those that the probe has stamped.
func losingOnePage(m *machine) {
	m.after(vmm.PhaseCreate, func() {
		var stamped [][]byte
		for block := range slices.Chunk(m.low, 64*pageSize) {
			if isStamped(block) {
				stamped = append(stamped, block[:pageSize])
			}
		}
		if len(stamped) > 0 {
			clear(stamped[len(stamped)/2])
		}
	})
}

var memoryMutants = []Mutant{
	{
		ID: "shared-clone-memory", Title: "Clones map their snapshot's memory shared", Requirements: of("LIFE-3"), Aim: of("life/private-memory"), ownTemplates: true,
		Also: of("LIFE-5", "REP-6"),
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
		ID: "high-memory-misplaced", Title: "Memory above 4 GiB is read from the wrong offset", Requirements: of("LIFE-5"), Aim: of("life/high-memory"),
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
		Also: of("CLK-6"),
		vm:   secondGeneration(staleWallClock),
	},
	{
		ID: "untouched-pages-omitted", Title: "A clone's capture omits pages that the clone never touched",
		Requirements: of("LIFE-3"), Aim: of("life/private-memory"),
		vm: restoring(omittingUntouchedPages),
	},
	{
		ID: "clone-writes-not-saved", Title: "A clone's capture has its snapshot's memory, without the clone's own writes",
		Requirements: of("LIFE-3"), Aim: of("life/after-restore"),
		vm: restoring(savingFileNotRAM),
	},
	{
		ID: "one-page-lost", Title: "A restore loses one page", Requirements: of("LIFE-5"), Aim: of("life/private-memory"),
		vm: restoring(losingOnePage),
	},
}
