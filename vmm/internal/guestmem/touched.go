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
	extents, err := privatePages(pagemap, m.data)
	if err != nil {
		return m.everything(), nil //nolint:nilerr // Without the page map, any page may be in use.
	}
	if m.file == nil {
		return extents, nil
	}
	stored, err := dataExtents(m.file, int64(len(m.data)))
	if err != nil {
		return nil, err
	}
	extents = append(extents, stored...)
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
	extents, err := privatePages(pagemap, canary.data)
	return err == nil && len(extents) == 1
}

// privatePages finds the pages of a mapping that are no longer, or never were, a file's.
func privatePages(pagemap io.ReaderAt, mapping []byte) (extents []Extent, err error) {
	err = walkPageMap(context.Background(), pagemap, mapping, func(page Extent, private bool) {
		if private {
			extents = extend(extents, page)
		}
	})
	return extents, err
}

// walkPageMap visits each page of a mapping that is in use, in order.
func walkPageMap(ctx context.Context, pagemap io.ReaderAt, mapping []byte, visit func(page Extent, private bool)) error {
	first, pages := int(hostAddress(mapping)/PageSize), len(mapping)/PageSize
	buffer := make([]byte, min(pages, 8192)*entrySize)
	for page := 0; page < pages; {
		entries := buffer[:min(len(buffer), (pages-page)*entrySize)]
		if _, err := pagemap.ReadAt(entries, int64(first+page)*entrySize); err != nil {
			return err
		}
		for ; len(entries) > 0; entries, page = entries[entrySize:], page+1 {
			if entry := binary.LittleEndian.Uint64(entries); entry&(entryPresent|entrySwapped) != 0 {
				visit(Extent{uint64(page) * PageSize, PageSize}, entry&entrySwapped != 0 || entry&entryFile == 0)
			}
		}
		if page < pages && ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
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
