package scratch

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyTheScratchOfDeadRunsIsSwept(t *testing.T) {
	temp := filepath.Join(t.TempDir(), "odd [1]")
	require.NoError(t, os.Mkdir(temp, 0o700))
	t.Setenv("TMPDIR", temp)
	live, err := New()
	require.NoError(t, err)
	defer live.Close()
	dead, err := New()
	require.NoError(t, err)
	require.NoError(t, dead.lock.Close())
	require.NoError(t, os.CopyFS(dead.Path+"-copy", os.DirFS(dead.Path)))

	for name, content := range map[string]string{"1/report.json": "{}", "notes/notes.txt": "mine"} {
		path := filepath.Join(temp, prefix+name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}

	next, err := New()
	require.NoError(t, err)
	require.NoError(t, next.Close())
	var left []string
	entries, err := os.ReadDir(temp)
	require.NoError(t, err)
	for _, entry := range entries {
		left = append(left, entry.Name())
	}
	assert.ElementsMatch(t, []string{
		filepath.Base(live.Path), filepath.Base(dead.Path) + "-copy", prefix + "1", prefix + "notes",
	}, left)
}
