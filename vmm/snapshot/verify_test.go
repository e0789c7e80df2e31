package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const testMemory = 64 << 10

// onEachFileSystem runs a test on a fresh snapshot in the temporary folder, in tmpfs and in overlayfs.
func onEachFileSystem(t *testing.T, test func(t *testing.T, dir string)) {
	for name, parent := range map[string]string{"temporary": os.TempDir(), "tmpfs": "/dev/shm", "overlayfs": ""} {
		t.Run(name, func(t *testing.T) {
			if parent == "" {
				parent = mountOverlay(t)
			}
			t.Setenv("CLONECHECK_CACHE", t.TempDir())
			parent, err := os.MkdirTemp(parent, "snapshot-test-") //nolint:usetesting // The file system matters.
			require.NoError(t, err)
			defer os.RemoveAll(parent)
			dir := filepath.Join(parent, "s")
			require.NoError(t, write(t.Context(), dir, testMemory))
			test(t, dir)
		})
	}
}

func mountOverlay(t *testing.T) string {
	merged := t.TempDir()
	options := "lowerdir=" + t.TempDir() + ",upperdir=" + t.TempDir() + ",workdir=" + t.TempDir()
	if err := unix.Mount("overlay", merged, "overlay", 0, options); err != nil {
		t.Skipf("overlayfs cannot be mounted: %v", err)
	}
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(merged, unix.MNT_DETACH)) })
	return merged
}

func checkMemory(ctx context.Context, dir string) error {
	saved, err := Open(dir)
	if err != nil {
		return err
	}
	defer saved.Close()
	return saved.CheckMemory(ctx)
}

// isRemembered relies on a cancelled context, which ends only a check that reads the memory.
func isRemembered(dir string) bool {
	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	return checkMemory(cancelled, dir) == nil
}

func mapShared(t *testing.T, path string) []byte {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	defer file.Close()
	mapping, err := unix.Mmap(int(file.Fd()), 0, testMemory, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	return mapping
}

func TestAnUnchangedSnapshotIsNotReadAgain(t *testing.T) {
	onEachFileSystem(t, func(t *testing.T, dir string) {
		assert.True(t, isRemembered(dir), "after its capture")
		require.NoError(t, verify(dir))
		require.NoError(t, os.Rename(dir, dir+"-moved"))
		dir += "-moved"
		assert.True(t, isRemembered(dir), "after it was read and moved")

		copied := dir + "-copy"
		require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))
		assert.False(t, isRemembered(copied))
		for _, dir := range []string{dir, copied} {
			var restores errgroup.Group
			for range 4 {
				restores.Go(func() error { return checkMemory(t.Context(), dir) })
			}
			require.NoError(t, restores.Wait())
			require.NoError(t, checkMemory(t.Context(), dir))
			assert.True(t, isRemembered(dir), dir)
			entries, err := os.ReadDir(dir)
			require.NoError(t, err)
			assert.Len(t, entries, 2)
		}
	})
}

// Before Linux 6.13, a write in the tick of the last change leaves the change time as it was.
func TestAStampIsOlderThanTheClockOfFileTimes(t *testing.T) {
	for range 10 {
		file, err := os.Create(filepath.Join(t.TempDir(), memoryFile))
		require.NoError(t, err)
		settled, ok := settle(file)
		var now unix.Timespec
		require.NoError(t, errors.Join(unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now), file.Close()))
		require.True(t, ok)
		assert.Greater(t, now.Nano(), settled.Changed.Nano())
	}
}

func TestAProcessWithoutACacheRemembersByItself(t *testing.T) {
	t.Setenv("CLONECHECK_CACHE", "/dev/null/cache")
	dir := filepath.Join(t.TempDir(), "s")
	require.NoError(t, write(t.Context(), dir, testMemory))
	assert.True(t, isRemembered(dir))
}

func TestNoChangeOfMemoryGoesUnnoticed(t *testing.T) {
	for name, change := range map[string]func(t *testing.T, path string){
		"a write that puts the times back": func(t *testing.T, path string) {
			var stat unix.Stat_t
			require.NoError(t, unix.Stat(path, &stat))
			file, err := os.OpenFile(path, os.O_WRONLY, 0)
			require.NoError(t, err)
			defer file.Close()
			_, err = file.WriteAt([]byte{9}, 0)
			require.NoError(t, err)
			require.NoError(t, unix.UtimesNano(path, []unix.Timespec{stat.Atim, stat.Mtim}))
		},
		"another file in its place": func(t *testing.T, path string) {
			require.NoError(t, os.Remove(path))
			require.NoError(t, os.WriteFile(path, make([]byte, testMemory), 0o600))
		},
		"a shared mapping that reads first": func(t *testing.T, path string) {
			mapping := mapShared(t, path)
			require.EqualValues(t, 1, mapping[0])
			mapping[0] = 9
			require.NoError(t, unix.Munmap(mapping))
		},
		"such a mapping after a reader and a check": func(t *testing.T, path string) {
			_, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, checkMemory(t.Context(), filepath.Dir(path)))
			mapping := mapShared(t, path)
			require.EqualValues(t, 1, mapping[0])
			mapping[0] = 9
			require.NoError(t, unix.Munmap(mapping))
		},
		"a shared mapping that was dirty during a check": func(t *testing.T, path string) {
			mapping := mapShared(t, path)
			mapping[0] = 1
			require.NoError(t, checkMemory(t.Context(), filepath.Dir(path)))
			mapping[0] = 9
			require.NoError(t, unix.Munmap(mapping))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachFileSystem(t, func(t *testing.T, dir string) {
				change(t, filepath.Join(dir, memoryFile))
				for range 2 {
					require.ErrorContains(t, checkMemory(t.Context(), dir), "is corrupt")
				}
			})
		})
	}
}

func TestOnlyAWritersLeftoversAreSwept(t *testing.T) {
	parent := t.TempDir()
	plant := func(path, text string) string {
		path = filepath.Join(parent, partialPrefix+path)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	kept := []string{
		plant("notes/memory", ""), plant("1/memory", ""), plant("1/notes", ""), plant("2/state", "of the union"), plant("3/memory/file", ""),
	}
	plant("4/memory", "")
	swept := filepath.Dir(plant("4/state", "clonecheck-snap"))
	require.NoError(t, write(t.Context(), filepath.Join(parent, "s"), testMemory))
	for _, path := range kept {
		assert.FileExists(t, path)
	}
	assert.NoDirExists(t, swept)
	require.ErrorIs(t, write(t.Context(), swept, testMemory), fs.ErrInvalid, "a later snapshot would sweep it")
}
