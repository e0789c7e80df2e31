package cache

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func touch(t *testing.T, parts ...string) string {
	path := filepath.Join(parts...)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, nil, 0o644))
	return path
}

func emptyCache(t *testing.T) string {
	dir := t.TempDir()
	t.Setenv("CLONECHECK_CACHE", dir)
	return dir
}

func TestCacheFallsBackToAPrivateFolder(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("CLONECHECK_CACHE", "")
	// Not even root can make a folder beneath a file.
	t.Setenv("XDG_CACHE_HOME", touch(t, t.TempDir(), "file"))
	t.Setenv("TMPDIR", temporary)
	dir, err := Dir()
	require.NoError(t, err)
	assert.Equal(t, temporary, filepath.Dir(dir))

	require.NoError(t, os.Chmod(dir, 0o777))
	_, err = Dir()
	require.ErrorContains(t, err, "only you can write")
}

func TestCacheIsFilledOnceAndWhole(t *testing.T) {
	cache := emptyCache(t)
	broken := errors.New("broken")
	_, err := Fill(t.Context(), "item", io.Discard, func(staging string) error {
		touch(t, staging, "half")
		return broken
	})
	require.ErrorIs(t, err, broken)
	assert.NoDirExists(t, filepath.Join(cache, "item"))

	var fills atomic.Int32
	var group errgroup.Group
	for range 4 {
		group.Go(func() error {
			_, err := Fill(t.Context(), "item", io.Discard, func(string) error {
				fills.Add(1)
				time.Sleep(50 * time.Millisecond)
				return nil
			})
			return err
		})
	}
	require.NoError(t, group.Wait())
	assert.EqualValues(t, 1, fills.Load())
}

func TestOnlyMarkedStagingFoldersAreSwept(t *testing.T) {
	cache := emptyCache(t)
	theirs := []string{touch(t, cache, "item.new/notes"), touch(t, cache, "item.new-1/notes")}
	ours := touch(t, cache, "item.new-2/"+stagingMark)
	_, err := Fill(t.Context(), "item", io.Discard, func(string) error { return nil })
	require.NoError(t, err)
	for _, path := range theirs {
		assert.FileExists(t, path)
	}
	assert.NoDirExists(t, filepath.Dir(ours))
}
