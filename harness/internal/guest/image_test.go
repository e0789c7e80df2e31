package guest

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/initramfs"
)

func TestMemoryIsEstimatedFromWhatAnInitramfsUnpacksTo(t *testing.T) {
	const sizeMiB = 20
	plain := filepath.Join(t.TempDir(), "big.cpio")
	base := initramfs.New()
	require.NoError(t, base.AddFile("/big", make([]byte, sizeMiB<<20), 0o644))
	_, err := base.WriteFile(t.Context(), plain)
	require.NoError(t, err)
	archive, err := os.ReadFile(plain)
	require.NoError(t, err)
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	_, err = zipper.Write(archive)
	require.NoError(t, err)
	require.NoError(t, zipper.Close())
	require.NoError(t, os.WriteFile(plain+".gz", packed.Bytes(), 0o644))

	least := func(config Config) int {
		image, err := Assemble(config)
		require.NoError(t, err)
		return image.LeastMemoryMiB()
	}
	bare := least(Config{})
	assert.InDelta(t, bare+3*sizeMiB, least(Config{Initramfs: plain}), 1)
	assert.InDelta(t, bare+2*sizeMiB, least(Config{Initramfs: plain + ".gz"}), 1)
}
