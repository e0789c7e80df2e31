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

func TestHugePagesAreReservedOnlyForDenseBlocks(t *testing.T) {
	const size = 4*hugePageSize + PageSize
	fd, err := unix.MemfdCreate("memory", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	file := os.NewFile(uintptr(fd), "memory")
	defer file.Close()
	require.NoError(t, file.Truncate(size))

	ReserveHuge(t.Context(), file, size, []Extent{{PageSize, hugePageSize}, {size - PageSize, PageSize}})

	stored, err := dataExtents(file, size)
	require.NoError(t, err)
	require.Len(t, stored, 1)
	assert.LessOrEqual(t, stored[0].Offset+stored[0].Length, uint64(hugePageSize))
	memory, err := MapFile(file, size)
	require.NoError(t, err)
	defer memory.Close()
	assert.Zero(t, hostAddress(memory.Bytes())%hugePageSize)
	assert.True(t, bytes.Equal(make([]byte, size), memory.Bytes()))
}
