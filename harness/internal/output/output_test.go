package output

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var layout = Layout{Results: []string{"a.json", "b.json"}, Wrote: JSONWith("schema", "things"), Logs: "cases"}

const ours = `{"schema": 1, "things": []}`

func folderWith(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}

func filesIn(t *testing.T, dir string) (names []string) {
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	return names
}

func reopen(t *testing.T, dir string, layout Layout) {
	folder, err := Open(dir, layout)
	require.NoError(t, err)
	require.NoError(t, folder.Close())
}

func TestAFileOfTheUsersStopsAllRemoval(t *testing.T) {
	for name, content := range map[string]string{"b.json": `{"schema": "mine"}`, "cases/mine.txt": "", "cases": "a file"} {
		dir := folderWith(t, map[string]string{"a.json": ours, name: content})
		_, err := Open(dir, layout)
		require.ErrorContains(t, err, "did not make", name)
		assert.Equal(t, []string{"a.json", name}, filesIn(t, dir))
	}
}

func TestALinkIsNotOursWhateverItPointsTo(t *testing.T) {
	dir := folderWith(t, map[string]string{"kept.json": ours})
	require.NoError(t, os.Symlink("kept.json", filepath.Join(dir, "a.json")))
	_, err := Open(dir, layout)
	require.ErrorContains(t, err, `"a.json"`)
}

func TestTheNextRunRemovesOnlyWhatWasWritten(t *testing.T) {
	dir := t.TempDir()
	folder, err := Open(dir, layout)
	require.NoError(t, err)
	require.NoError(t, folder.WriteJSON("a.json", map[string]int{"schema": 1, "things": 2}))
	saved, err := folder.SaveLogs("a-b", map[string][]byte{"clone-1/console.log": nil, "clone-2/console.log": nil, "../../escape": nil})
	require.NoError(t, err)
	require.Equal(t, []string{"cases/a-b/clone-1/console.log", "cases/a-b/clone-2/console.log"}, saved)
	require.NoError(t, folder.Close())
	require.NoError(t, os.WriteFile(filepath.Join(dir, "cases/a-b/clone-1/mine.log"), nil, 0o644))
	before := filesIn(t, dir)

	reopen(t, dir, Layout{Results: []string{"other.json"}, Wrote: layout.Wrote})
	assert.Equal(t, before, filesIn(t, dir), "another command shares the folder")
	reopen(t, dir, layout)
	assert.Equal(t, []string{"cases/.clonecheck", "cases/a-b/clone-1/mine.log"}, filesIn(t, dir))
	assert.NoDirExists(t, filepath.Join(dir, "cases/a-b/clone-2"))
}
