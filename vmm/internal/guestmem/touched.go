package guestmem

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Extent is a range of Memory.Bytes, in whole pages.
type Extent struct {
	Offset, Length uint64
}

// An entry of /proc/self/pagemap; see Linux's Documentation/admin-guide/mm/pagemap.rst.
const (
	entrySize    = 8
	entryFile    = 1 << 61
	entrySwapped = 1 << 62
	entryPresent = 1 << 63
)

// Touched returns sorted, disjoint extents outside which the memory is zero. It faults no page in.
// Nothing may write to the memory meanwhile.
func (m *Memory) Touched() ([]Extent, error) {
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		return m.everything(), nil
	}
	defer pagemap.Close()
	return m.touched(pagemap)
}

func (m *Memory) everything() []Extent { return []Extent{{0, uint64(len(m.data))}} }

func (m *Memory) touched(pagemap io.ReaderAt) ([]Extent, error) {
	if !showsWrites(pagemap) {
		return m.everything(), nil
	}
	set, err := readPageMap(context.Background(), pagemap, m.data)
	if err != nil {
		return m.everything(), nil //nolint:nilerr // Without the page map, any page may be in use.
	}
	if m.file == nil {
		return set.Written, nil
	}
	stored, err := dataExtents(m.file, int64(len(m.data)))
	if err != nil {
		return nil, err
	}
	extents := slices.Concat(set.Written, stored)
	slices.SortFunc(extents, func(a, b Extent) int { return cmp.Compare(a.Offset, b.Offset) })
	var merged []Extent
	for _, extent := range extents {
		merged = extend(merged, extent)
	}
	return merged, nil
}

// showsWrites tries the page map on a page that is known to be written. A sandbox whose page map reads
// as zeros would otherwise yield an empty snapshot.
func showsWrites(pagemap io.ReaderAt) bool {
	canary, err := New(PageSize)
	if err != nil {
		return false
	}
	defer canary.Close()
	canary.data[0] = 1
	set, err := readPageMap(context.Background(), pagemap, canary.data)
	return err == nil && len(set.Written) == 1
}

// readPageMap finds the pages of a mapping that are in use. A written one is no longer, or never was, a file's.
func readPageMap(ctx context.Context, pagemap io.ReaderAt, mapping []byte) (set WorkingSet, err error) {
	first, pages := int(hostAddress(mapping)/PageSize), len(mapping)/PageSize
	buffer := make([]byte, min(pages, 8192)*entrySize)
	for page := 0; page < pages; {
		entries := buffer[:min(len(buffer), (pages-page)*entrySize)]
		if _, err := pagemap.ReadAt(entries, int64(first+page)*entrySize); err != nil {
			return set, err
		}
		for ; len(entries) > 0; entries, page = entries[entrySize:], page+1 {
			entry, extent := binary.LittleEndian.Uint64(entries), Extent{uint64(page) * PageSize, PageSize}
			if entry&(entryPresent|entrySwapped) != 0 {
				set.Mapped = extend(set.Mapped, extent)
				if entry&entrySwapped != 0 || entry&entryFile == 0 {
					set.Written = extend(set.Written, extent)
				}
			}
		}
		if page < pages && ctx.Err() != nil {
			return set, context.Cause(ctx)
		}
	}
	return set, nil
}

// dataExtents finds the pages among a file's first size bytes that are not holes.
func dataExtents(file *os.File, size int64) ([]Extent, error) {
	var extents []Extent
	for offset := int64(0); offset < size; {
		start, err := file.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && start >= size {
			break
		}
		if errors.Is(err, unix.EINVAL) {
			// The file system cannot tell.
			return []Extent{{0, uint64(size)}}, nil
		}
		if err == nil {
			offset, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if err != nil {
			return nil, fmt.Errorf("find the data in the memory file: %w", err)
		}
		start &^= PageSize - 1
		offset = (min(offset, size) + PageSize - 1) &^ (PageSize - 1)
		extents = extend(extents, Extent{uint64(start), uint64(offset - start)})
	}
	return extents, nil
}

// extend adds an extent that starts no earlier than the last one.
func extend(extents []Extent, next Extent) []Extent {
	if len(extents) > 0 {
		if last := &extents[len(extents)-1]; next.Offset <= last.Offset+last.Length {
			last.Length = max(last.Length, next.Offset+next.Length-last.Offset)
			return extents
		}
	}
	return append(extents, next)
}
