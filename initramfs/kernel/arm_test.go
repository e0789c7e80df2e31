package kernel

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAnUncompressedImageServesOnARM64(t *testing.T) {
	find := func(content string) (*Kernel, error) {
		path := filepath.Join(t.TempDir(), "Image")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
		return Find(t.Context(), Options{Architecture: "arm64", Path: path})
	}
	const version = "Linux version 6.12.1-arm64 (a@b) (gcc) #1 SMP\n"
	found, err := find(strings.Repeat("\x00", 56) + "ARM\x64" + version)
	require.NoError(t, err)
	assert.Equal(t, []string{"arm64", "6.12.1-arm64"}, []string{found.Architecture, found.Release})
	for _, content := range []string{"", version + version} {
		_, err = find(content)
		require.ErrorContains(t, err, "not the uncompressed Image of an arm64 Linux kernel")
	}
	_, err = Find(t.Context(), Options{Architecture: "arm64", Path: "reference"})
	assert.ErrorContains(t, err, "the reference kernel is for x86-64")
}
