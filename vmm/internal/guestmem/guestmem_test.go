package guestmem

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func closing(t *testing.T) func(*Memory, error) *Memory {
	return func(m *Memory, err error) *Memory {
		require.NoError(t, err)
		t.Cleanup(func() {
			assert.NoError(t, m.Close())
			assert.NoError(t, m.Close())
		})
		// Huge pages would make the touched extents depend on the host.
		_ = unix.Madvise(m.Bytes(), unix.MADV_NOHUGEPAGE)
		return m
	}
}

func TestBadSizes(t *testing.T) {
	for _, size := range []uint64{0, 1, PageSize + 1, MaxSize + PageSize, math.MaxUint64 &^ (PageSize - 1)} {
		_, err := New(size)
		assert.ErrorContains(t, err, "multiple of 4096", "size %d", size)
	}
}

func TestHole(t *testing.T) {
	m := closing(t)(New(holeStart + PageSize))
	regions := m.Regions()
	require.Len(t, regions, 2)
	assert.Equal(t, holeStart, cap(regions[0].Data))
	assert.Equal(t, uint64(holeEnd), regions[1].GuestAddress)

	high, err := m.Slice(holeEnd, PageSize)
	require.NoError(t, err)
	high[1] = 7
	assert.Equal(t, byte(7), m.Bytes()[holeStart+1])
	assert.Equal(t, byte(7), regions[1].Data[1])

	for _, bad := range [][2]uint64{
		{holeStart - 1, 2}, {holeStart, 1}, {holeEnd - 1, 1}, {holeEnd, PageSize + 1}, {1, math.MaxUint64}, {math.MaxUint64, 2},
	} {
		_, err := m.Slice(bad[0], bad[1])
		assert.Error(t, err, "%#x", bad)
	}
}

func TestTouchedAnonymous(t *testing.T) {
	m := closing(t)(New(64 << 20))
	for _, page := range []int{0, 8191, 8192, 16383} {
		m.Bytes()[page*PageSize+9] = 1
	}
	// A second look finds the same only if the first faulted nothing in.
	for range 2 {
		extents, err := m.Touched()
		require.NoError(t, err)
		assert.Equal(t, []Extent{{0, PageSize}, {8191 * PageSize, 2 * PageSize}, {16383 * PageSize, PageSize}}, extents)
	}
}

func TestTouchedWithoutPageMap(t *testing.T) {
	m := closing(t)(New(1 << 20))
	for _, pagemap := range []io.ReaderAt{bytes.NewReader(nil), zeros{}} {
		extents, err := m.touched(pagemap)
		require.NoError(t, err)
		assert.Equal(t, []Extent{{0, 1 << 20}}, extents)
	}
}

// swappedOut is a page map that shows every present page as swapped out, but for the one of showsWrites.
type swappedOut struct{ io.ReaderAt }

func (s swappedOut) ReadAt(p []byte, offset int64) (int, error) {
	n, err := s.ReaderAt.ReadAt(p, offset)
	for entries := p; len(p) > entrySize && len(entries) > 0; entries = entries[entrySize:] {
		// These are the kernel's numbers for present and swapped, so that a wrong constant shows too.
		if binary.LittleEndian.Uint64(entries)>>63 == 1 {
			binary.LittleEndian.PutUint64(entries, 1<<62)
		}
	}
	return n, err
}

func TestSwappedOutPagesAreTouched(t *testing.T) {
	pagemap, err := os.Open("/proc/self/pagemap")
	require.NoError(t, err)
	defer pagemap.Close()
	m := closing(t)(New(1 << 20))
	m.Bytes()[5*PageSize] = 1
	extents, err := m.touched(swappedOut{pagemap})
	require.NoError(t, err)
	assert.Equal(t, []Extent{{5 * PageSize, PageSize}}, extents)
}

type zeros struct{}

func (zeros) ReadAt(p []byte, _ int64) (int, error) {
	clear(p)
	return len(p), nil
}

func TestMapFile(t *testing.T) {
	const size, stored, written = 64 << 20, 8 << 20, 32 << 20
	file, err := os.Create(filepath.Join(t.TempDir(), "memory"))
	require.NoError(t, err)
	require.NoError(t, file.Truncate(size))
	_, err = file.WriteAt([]byte{5}, stored)
	require.NoError(t, err)
	_, err = MapFile(file, size+PageSize)
	require.ErrorContains(t, err, "truncated")
	clone, sibling := closing(t)(MapFile(file, size)), closing(t)(MapFile(file, size))
	require.NoError(t, file.Close())

	clone.Bytes()[written] = 6
	extents, err := clone.Touched()
	require.NoError(t, err)
	var total uint64
	var nonzero []byte
	for _, e := range extents {
		total += e.Length
		nonzero = append(nonzero, bytes.ReplaceAll(clone.Bytes()[e.Offset:][:e.Length], []byte{0}, nil)...)
	}
	assert.Equal(t, []byte{5, 6}, nonzero)
	assert.Less(t, total, uint64(size/4))
	assert.Zero(t, sibling.Bytes()[written])
}
