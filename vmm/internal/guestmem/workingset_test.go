package guestmem

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPopulatedCloneHasTheFirstOnesPagesAndTheFilesContent(t *testing.T) {
	const size = 1024 * PageSize
	content := bytes.Repeat([]byte{7}, size)
	path := filepath.Join(t.TempDir(), "memory")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	first, err := MapFile(file, size)
	require.NoError(t, err)
	defer first.Close()
	second, err := MapFile(file, size)
	require.NoError(t, err)
	defer second.Close()

	ram := first.Bytes()
	ram[3*PageSize], ram[4*PageSize], ram[9*PageSize] = 1, 1, ram[900*PageSize]
	set, err := first.WorkingSet(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []Extent{{3 * PageSize, 2 * PageSize}, {9 * PageSize, PageSize}}, set.Written)
	assert.True(t, slices.ContainsFunc(set.Mapped, func(e Extent) bool { return e.Offset <= 900*PageSize && 900*PageSize < e.Offset+e.Length }))

	var mapped []Extent
	second.Populate(t.Context(), set, func(address, length uint64) error {
		mapped = append(mapped, Extent{address, length})
		return nil
	})
	assert.Equal(t, set.Mapped, mapped)
	populated, err := second.WorkingSet(t.Context())
	require.NoError(t, err)
	assert.Equal(t, set.Written, populated.Written)
	assert.True(t, bytes.Equal(content, second.Bytes()))
}

func TestPopulateSplitsAtTheHoleAndStopsAtAnError(t *testing.T) {
	memory, err := New(holeStart + 8*PageSize)
	require.NoError(t, err)
	defer memory.Close()
	var mapped []Extent
	set := WorkingSet{Mapped: []Extent{{holeStart - PageSize, 3 * PageSize}, {holeStart + 4*PageSize, PageSize}, {holeStart + 6*PageSize, PageSize}}}
	memory.Populate(t.Context(), set, func(address, length uint64) error {
		if mapped = append(mapped, Extent{address, length}); len(mapped) == 3 {
			return errors.ErrUnsupported
		}
		return nil
	})
	assert.Equal(t, []Extent{{holeStart - PageSize, PageSize}, {holeEnd, 2 * PageSize}, {holeEnd + 4*PageSize, PageSize}}, mapped)
}
