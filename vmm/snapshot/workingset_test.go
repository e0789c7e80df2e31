package snapshot

import (
	"encoding/binary"
	"os"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

var usedPages = guestmem.WorkingSet{
	Written: []guestmem.Extent{{Offset: pageSize, Length: pageSize}},
	Mapped:  []guestmem.Extent{{Length: 3 * pageSize}, {Offset: MaxMemoryBytes - pageSize, Length: pageSize}},
}

func TestAWorkingSetIsOnlyForItsOwnSnapshotAndVPs(t *testing.T) {
	t.Setenv("CLONECHECK_CACHE", t.TempDir())
	state := &State{Memory: Memory{Bytes: MaxMemoryBytes, Checksum: "1"}}
	require.NoError(t, state.KeepWorkingSet(2, usedPages))
	set, known := state.WorkingSet(2)
	assert.True(t, known)
	assert.Equal(t, usedPages, set)
	_, known = state.WorkingSet(3)
	assert.False(t, known)

	_, path, err := state.workingSetFile(2)
	require.NoError(t, err)
	raw, err := os.ReadFile(path)
	require.NoError(t, err)
	other := &State{Memory: Memory{Bytes: MaxMemoryBytes, Checksum: "2"}}
	_, otherPath, err := other.workingSetFile(2)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(otherPath, raw, 0o600))
	_, known = other.WorkingSet(2)
	assert.False(t, known, "another snapshot's set")
	for length := range raw {
		require.NoError(t, os.WriteFile(path, raw[:length], 0o600))
		_, known = state.WorkingSet(2)
		assert.False(t, known, "a file cut to %d bytes", length)
	}
}

func TestALargeWorkingSetIsKeptEmpty(t *testing.T) {
	large := guestmem.WorkingSet{Written: []guestmem.Extent{{Length: maxSetWritten + pageSize}}}
	set, known := decodeWorkingSet(encodeWorkingSet(large, 1), 1, MaxMemoryBytes)
	assert.True(t, known)
	assert.Empty(t, set.Written)
}

func FuzzWorkingSet(f *testing.F) {
	f.Add(encodeWorkingSet(usedPages, 0)[8:], uint64(MaxMemoryBytes))
	f.Add(encodeWorkingSet(usedPages, 0)[8:], uint64(pageSize))
	f.Add([]byte{9, 0, 0, 0}, uint64(pageSize))
	f.Fuzz(func(t *testing.T, body []byte, memoryBytes uint64) {
		set, _ := decodeWorkingSet(append(binary.LittleEndian.AppendUint64(nil, xxhash.Sum64(body)), body...), 0, memoryBytes)
		for _, extent := range append(set.Written, set.Mapped...) {
			assert.LessOrEqual(t, extent.Offset+extent.Length, memoryBytes)
		}
	})
}
