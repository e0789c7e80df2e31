package snapshot

import (
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCopyTo(t *testing.T) {
	original, err := Open(fixture)
	require.NoError(t, err)
	defer original.Close()
	dir := filepath.Join(t.TempDir(), "copy")
	require.NoError(t, original.CopyTo(t.Context(), dir))

	copied, err := Open(dir)
	require.NoError(t, err)
	defer copied.Close()
	assert.Equal(t, original.State, copied.State)
	require.NoError(t, copied.VerifyMemory())
	require.ErrorIs(t, original.CopyTo(t.Context(), dir), fs.ErrExist)

	original.State.Memory.Checksum = "0000000000000000"
	require.ErrorContains(t, original.CopyTo(t.Context(), dir+"2"), "corrupt")
	assert.NoDirExists(t, dir+"2")
}
