package guestmem

import (
	"context"
	"os"

	"golang.org/x/sys/unix"
)

const hugePageSize = 2 << 20

// ReserveHuge gives a memory file on tmpfs huge pages where the extents that are about to be written are dense. A clone then
// takes one fault for each of those that it only reads, such as its kernel's code, in place of hundreds. The file must be empty
// but for its size. It is only a hint: it needs Linux 6.1 and free huge pages.
func ReserveHuge(ctx context.Context, file *os.File, size uint64, extents []Extent) {
	var system unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &system) != nil || system.Type != unix.TMPFS_MAGIC {
		return
	}
	data, reserved, err := mapAligned(int(file.Fd()), int(size), unix.MAP_SHARED)
	if err != nil {
		return
	}
	defer func() { _ = unix.Munmap(reserved) }()
	for _, offset := range denseBlocks(extents) {
		if ctx.Err() != nil || offset+hugePageSize > size {
			return
		}
		// The kernel collapses only a block that has a page.
		if _, err := file.WriteAt([]byte{0}, int64(offset)); err == nil {
			_ = unix.Madvise(data[offset:offset+hugePageSize], unix.MADV_COLLAPSE)
		}
	}
}

// denseBlocks returns the offsets of the huge pages that the extents fill to seven eighths. Filling in their
// holes thus adds at most a seventh to a file.
func denseBlocks(extents []Extent) (offsets []uint64) {
	const dense = hugePageSize / 8 * 7
	filled := map[uint64]uint64{}
	for _, extent := range extents {
		for at, end := extent.Offset, extent.Offset+extent.Length; at < end; {
			block := at &^ (hugePageSize - 1)
			length := min(end, block+hugePageSize) - at
			if filled[block] < dense && filled[block]+length >= dense {
				offsets = append(offsets, block)
			}
			filled[block] += length
			at += length
		}
	}
	return offsets
}
