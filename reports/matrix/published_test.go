package matrix

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestThePublishedMatrixIsCurrent(t *testing.T) {
	published, err := filepath.Glob("../published/*")
	require.NoError(t, err)
	require.NotEmpty(t, published)
	fresh := os.DirFS(site(t, published...))
	require.NoError(t, fs.WalkDir(fresh, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		want, err := fs.ReadFile(fresh, name)
		got, _ := os.ReadFile(filepath.Join("../../docs/matrix", name))
		require.True(t, bytes.Equal(want, got), "docs/matrix/%s is stale; run `make matrix`", name)
		return err
	}))
}
