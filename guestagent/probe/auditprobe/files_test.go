package auditprobe

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/internal/scan"
)

func makeTree(t *testing.T, files, links map[string]string) string {
	root := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o644))
	}
	for name, target := range links {
		require.NoError(t, os.Symlink(target, filepath.Join(root, name)))
	}
	return root
}

func byName(t *testing.T, r *reader, root string, booting span) map[string]File {
	r.booting, r.mounts = booting, []string{root}
	files, err := r.readFiles()
	require.NoError(t, err)
	found := map[string]File{}
	for _, file := range files {
		if file.Digest != 0 || file.Cut || slices.ContainsFunc(file.Fields, func(f scan.Field) bool { return f.Class == scan.Token }) && file.Name != root {
			found[strings.TrimPrefix(file.Name, root)] = file
		}
	}
	return found
}

func TestAPatternFollowsLinksToFoldersButNoLoop(t *testing.T) {
	root := makeTree(t,
		map[string]string{"srv/caf\xe9": "one", "vol/keys/secret": "two"},
		map[string]string{"srv/keys": "../vol/keys", "srv/loop": ".", "srv/dangling": "nowhere", "srv/proc": "/proc"})
	found := byName(t, testReader(root+"/srv"), root, span{to: time.Now().Add(time.Hour)})
	assert.Len(t, found, 2)
	assert.NotZero(t, found["/srv/keys/secret"].Digest)
	assert.NotZero(t, found["/srv/caf\xe9"].Digest)
}

func TestWrittenFilesAreFoundWithoutAPattern(t *testing.T) {
	const id = "0f3a9c1e5b7d2468"
	root := makeTree(t, map[string]string{
		"state": id, "nodes/" + id: "", "pid": "4711\n", "app.log": id,
		"nohup.out": strings.Repeat("Jan 15 08:00:00 saw "+id+"\n", 4), "sessions.csv": strings.Repeat("2026-01-15 08:00:00,"+id+"\n", 4),
	}, nil)
	assert.Empty(t, byName(t, testReader(), root, span{to: time.Now().Add(time.Hour)}), "these came with the image")
	found := byName(t, testReader(), root, span{})
	assert.Len(t, found, 5)
	for name, isLog := range map[string]bool{"/state": false, "/nodes/" + id: false, "/app.log": true, "/nohup.out": true, "/sessions.csv": false} {
		assert.NotEmpty(t, found[name].Fields, name)
		assert.Equal(t, isLog, found[name].Log, name)
	}
}

func TestNamesLinksAndLongFilesAreSearchedOrSaidToBeCut(t *testing.T) {
	const id = "0f3a9c1e5b7d2468"
	var words strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&words, "translation%08d = x\n", i)
	}
	root := makeTree(t, map[string]string{
		id + "/empty": "", "words": words.String() + id, "sparse": strings.Repeat("\x00", 2*MaxSearched) + id, "long": strings.Repeat("a ", MaxSearched),
	}, map[string]string{"current": id})
	r := testReader()
	found := byName(t, r, root, span{})
	for name, part := range map[string]scan.Part{"/" + id: scan.InName, "/current": scan.InTarget, "/words": scan.InText, "/sparse": scan.InBinary} {
		assert.True(t, slices.ContainsFunc(found[name].Fields, func(f scan.Field) bool { return f.Digest == r.Digest([]byte(id)) && f.Part == part }), name)
		assert.False(t, found[name].Cut, name)
	}
	assert.True(t, found["/long"].Cut)
}

func TestARepairDoesNotMakeTheCredentialSecretDiffer(t *testing.T) {
	digest := func(content string) scan.Digest {
		root := makeTree(t, map[string]string{scan.CredentialSecret: content}, nil)
		return byName(t, testReader(root+scan.CredentialSecret), root, span{to: time.Now().Add(time.Hour)})[scan.CredentialSecret].Digest
	}
	assert.Equal(t, digest("tag of clone one, and a key"), digest("tag of clone two, and a key"))
	assert.NotEqual(t, digest("tag of clone one, and a key"), digest("tag of clone one, and another"))
}

func testReader(patterns ...string) *reader {
	r := newReader(Plan{Key: "key", Patterns: patterns, Patience: time.Minute}, time.Unix(1_800_000_000, 0))
	r.LastPID, r.Uptime = 5000, 12*time.Second
	return r
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestADigestDependsOnTheKey(t *testing.T) {
	other := newReader(Plan{Key: "other"})
	assert.NotEqual(t, testReader().Digest([]byte("123456")), other.Digest([]byte("123456")))
}
