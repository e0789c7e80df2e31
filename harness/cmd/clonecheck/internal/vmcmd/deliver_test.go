package vmcmd

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sparseSource makes a folder like a snapshot, with 2 MiB of data amid 64 MiB.
func sparseSource(t *testing.T) string {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "state"), []byte("state"), 0o600))
	memory, err := os.Create(filepath.Join(dir, "memory"))
	require.NoError(t, err)
	defer memory.Close()
	require.NoError(t, memory.Truncate(64<<20))
	for _, offset := range []int64{0, 40 << 20} {
		_, err = memory.WriteAt(bytes.Repeat([]byte{byte(1 + offset>>20)}, 1<<20), offset)
		require.NoError(t, err)
	}
	return dir
}

func entries(t *testing.T, dir string) []os.DirEntry {
	found, err := os.ReadDir(dir)
	require.NoError(t, err)
	return found
}

func TestDeliverKeepsContentAndHoles(t *testing.T) {
	from, parent := sparseSource(t), t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(parent, partialName, "left by a kill"), 0o700))
	require.NoError(t, deliver(t.Context(), from, parent+"/snap/"))
	assert.Len(t, entries(t, parent), 1)
	assert.Len(t, entries(t, parent+"/snap"), 2)
	for _, name := range []string{"state", "memory"} {
		want, err := os.ReadFile(filepath.Join(from, name))
		require.NoError(t, err)
		got, err := os.ReadFile(filepath.Join(parent, "snap", name))
		require.NoError(t, err)
		assert.True(t, bytes.Equal(want, got), name)
	}
	var stat syscall.Stat_t
	require.NoError(t, syscall.Stat(parent+"/snap/memory", &stat))
	assert.Less(t, stat.Blocks*512, int64(16<<20))
}

func TestDeliverNeverReplaces(t *testing.T) {
	from, parent := sparseSource(t), t.TempDir()
	require.NoError(t, os.Mkdir(parent+"/empty", 0o755))
	require.NoError(t, os.WriteFile(parent+"/file", nil, 0o644))
	require.Error(t, deliver(t.Context(), from, parent+"/empty"))
	require.Error(t, deliver(t.Context(), from, parent+"/file"))
	assert.Len(t, entries(t, parent), 2)
	assert.Empty(t, entries(t, parent+"/empty"))
	assert.FileExists(t, parent+"/file")
}

// watchful is a context that calls back whenever the copy asks whether to go on.
type watchful struct {
	context.Context
	look func()
}

func (w watchful) Err() error {
	w.look()
	return w.Context.Err()
}

// A kill leaves whatever is visible at its moment.
func TestDeliverShowsNothingWhileItCopies(t *testing.T) {
	from, parent := sparseSource(t), t.TempDir()
	looks := 0
	ctx := watchful{t.Context(), func() {
		looks++
		assert.Empty(t, entries(t, parent))
	}}
	require.NoError(t, deliver(ctx, from, parent+"/snap"))
	assert.GreaterOrEqual(t, looks, 4)
}

func TestDeliverOntoAFullDisk(t *testing.T) {
	const variable = "CLONECHECK_TEST_SMALL_DISK"
	if parent := os.Getenv(variable); parent != "" {
		require.ErrorIs(t, deliver(t.Context(), sparseSource(t), parent+"/snap"), syscall.ENOSPC)
		assert.Empty(t, entries(t, parent))
		return
	}
	if said, err := exec.Command("unshare", "-rm", "true").CombinedOutput(); err != nil {
		t.Skipf("this host allows no private mount namespace: %v: %s", err, said)
	}
	again := exec.Command("unshare", "-rm", "sh", "-ec", `mount -t tmpfs -o size=1m small "$`+variable+`"; exec "$@"`,
		"sh", os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	again.Env = append(os.Environ(), variable+"="+t.TempDir())
	said, err := again.CombinedOutput()
	require.NoError(t, err, "%s", said)
	assert.Contains(t, string(said), "--- PASS: "+t.Name())
}
