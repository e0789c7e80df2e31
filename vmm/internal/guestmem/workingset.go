package guestmem

import (
	"context"
	"os"

	"golang.org/x/sys/unix"
)

// WorkingSet is the pages of a file's mapping that have been used. Each list is sorted and disjoint.
type WorkingSet struct {
	// Written holds the pages that have a private copy, and Mapped holds those and all that were read.
	Written, Mapped []Extent
}

// WorkingSet reads the page map. The guest may be running.
func (m *Memory) WorkingSet(ctx context.Context) (WorkingSet, error) {
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		return WorkingSet{}, err
	}
	defer pagemap.Close()
	return readPageMap(ctx, pagemap, m.data)
}

// Populate takes the faults of a working set in advance, and has mapForGuest map the same pages for the guest. The
// content stays the same. It is only a hint, and needs Linux 5.14. The set must lie within the memory.
func (m *Memory) Populate(ctx context.Context, set WorkingSet, mapForGuest func(address, length uint64) error) {
	// Copies come first, because each would undo the mapping of a huge page around it.
	for _, extent := range set.Written {
		if ctx.Err() != nil || unix.Madvise(m.data[extent.Offset:][:extent.Length], unix.MADV_POPULATE_WRITE) != nil {
			return
		}
	}
	var base uint64
	for _, region := range m.Regions() {
		limit := base + uint64(len(region.Data))
		for _, extent := range set.Mapped {
			start, end := max(extent.Offset, base), min(extent.Offset+extent.Length, limit)
			if ctx.Err() != nil || start < end && mapForGuest(region.GuestAddress+start-base, end-start) != nil {
				return
			}
		}
		base = limit
	}
}
