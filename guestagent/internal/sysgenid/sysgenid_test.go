package sysgenid

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestAMappingSeesEachRestore(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sysgenid")
	defer unix.Umask(unix.Umask(0o077))
	require.NoError(t, Create(path))
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	info, err := file.Stat()
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o644), info.Mode())
	mapped, err := unix.Mmap(int(file.Fd()), 0, 4, unix.PROT_READ, unix.MAP_SHARED)
	require.NoError(t, err)

	for want := range uint32(3) {
		// An agent that starts again must not take the counter back.
		require.NoError(t, Create(path))
		assert.Equal(t, want, binary.NativeEndian.Uint32(mapped))
		require.NoError(t, Advance(path))
	}
}
