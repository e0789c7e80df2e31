package guestmem

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOnlyDenseBlocksAreChosen(t *testing.T) {
	const block, eighth = hugePageSize, hugePageSize / 8
	assert.Equal(t, []uint64{block, 2 * block, 5 * block}, denseBlocks([]Extent{
		{6 * eighth, 2*eighth + 2*block + eighth},
		{4 * block, 7*eighth - PageSize},
		{5 * block, 3 * eighth}, {5*block + 3*eighth + PageSize, 4 * eighth}, {6*block - PageSize, PageSize},
	}))
}

func TestConsolidatingKeepsTheContentAndTheLargeHoles(t *testing.T) {
	const size = 4*hugePageSize + PageSize
	fd, err := unix.MemfdCreate("memory", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	file := os.NewFile(uintptr(fd), "memory")
	defer file.Close()
	want := make([]byte, size)
	for _, extent := range []Extent{{PageSize, hugePageSize}, {size - PageSize, PageSize}} {
		data := bytes.Repeat([]byte{0x5a}, int(extent.Length))
		copy(want[extent.Offset:], data)
		_, err := file.WriteAt(data, int64(extent.Offset))
		require.NoError(t, err)
	}
	var before, after unix.Stat_t
	require.NoError(t, unix.Fstat(fd, &before))

	Consolidate(t.Context(), file, size)

	require.NoError(t, unix.Fstat(fd, &after))
	assert.LessOrEqual(t, 512*(after.Blocks-before.Blocks), int64(PageSize))
	memory, err := MapFile(file, size)
	require.NoError(t, err)
	defer memory.Close()
	assert.Zero(t, hostAddress(memory.Bytes())%hugePageSize)
	assert.True(t, bytes.Equal(want, memory.Bytes()))
}
