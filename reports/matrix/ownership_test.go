package matrix

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports"
)

func TestOnlyAnEarlierMatrixIsReplaced(t *testing.T) {
	report := save(t)
	released := t.TempDir()
	require.NoError(t, os.CopyFS(released, os.DirFS("../testdata/released")))
	for _, dir := range []string{site(t, save(t, on("mshv", "", reports.BareMetal))), released} {
		put(t, filepath.Join(dir, "CNAME"), "mine")
		_, err := Write(t.Context(), dir, report)
		require.NoError(t, err)
		want := tree(t, site(t, report))
		want["CNAME"] = "mine"
		assert.Equal(t, want, tree(t, dir))
	}
}

func TestAUsersFileIsNeverReplaced(t *testing.T) {
	report := save(t)
	folder := tableOf(t, report).Columns[0].run.folder
	for _, name := range []string{
		indexFile, markdownFile, "runs/notes", "runs/mine/report.json", folder + "/notes.txt", folder + "/summary.md", folder + "/logs-1/notes.txt",
	} {
		for _, dir := range []string{t.TempDir(), site(t, report)} {
			put(t, filepath.Join(dir, name), `mine, with <meta name="generator" content="clonecheck matrix">`)
			before := tree(t, dir)
			_, err := Write(t.Context(), dir, report)
			require.ErrorContains(t, err, "is not part of an earlier matrix", name)
			assert.Equal(t, before, tree(t, dir), name)
		}
	}
	copied := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(copied, folder), os.DirFS(report)))
	require.NoError(t, os.RemoveAll(filepath.Join(copied, folder, "cases")))
	_, err := Write(t.Context(), copied, report)
	require.ErrorContains(t, err, "is not part of an earlier matrix", "a report that the user keeps there")

	dir := t.TempDir()
	require.NoError(t, os.Symlink(filepath.Join(site(t, report), runsFolder), filepath.Join(dir, runsFolder)))
	_, err = Write(t.Context(), dir, report)
	require.ErrorContains(t, err, "is not part of an earlier matrix")
}

func TestARunsFolderIsNamedAfterItsSource(t *testing.T) {
	var sources []string
	for _, backend := range []string{"kvm", "mshv"} {
		source := filepath.Join(t.TempDir(), "Nightly run")
		require.NoError(t, os.Rename(save(t, on(backend, "", reports.BareMetal)), source))
		sources = append(sources, source)
	}
	dir := site(t, sources...)
	assert.FileExists(t, filepath.Join(dir, "runs/nightly-run/report.html"))
	assert.FileExists(t, filepath.Join(dir, "runs/nightly-run-2/report.html"))
}

func TestWhatAKilledCommandLeftIsRemoved(t *testing.T) {
	report, dir := save(t), filepath.Join(t.TempDir(), "site[1]")
	folder := tableOf(t, report).Columns[0].run.folder
	// One was killed while it copied logs, and one half way through the swap.
	put(t, filepath.Join(dir, ".matrix-1", folder, "logs-1/cases/a/console.log.txt"), "half")
	put(t, filepath.Join(dir, ".matrix-1", folder, ".report.json123"), "{")
	require.NoError(t, os.Rename(site(t, report), filepath.Join(dir, ".matrix-2")))
	require.NoError(t, os.Rename(filepath.Join(dir, ".matrix-2/runs"), filepath.Join(dir, runsFolder)))
	require.NoError(t, os.Rename(filepath.Join(site(t, report), runsFolder), filepath.Join(dir, ".matrix-2/earlier-runs")))
	theirs := []string{".matrix-3/notes", ".matrix-4/index.html", ".matrix-5/earlier-runs/notes", ".matrix-mine/notes"}
	for _, name := range theirs {
		put(t, filepath.Join(dir, name), "mine")
	}

	_, err := Write(t.Context(), dir, report)
	require.NoError(t, err)
	assert.NoDirExists(t, filepath.Join(dir, ".matrix-1"))
	assert.NoDirExists(t, filepath.Join(dir, ".matrix-2"))
	for _, name := range theirs {
		assert.FileExists(t, filepath.Join(dir, name))
	}
}

func TestALiveCommandKeepsItsStagingFolder(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, ".matrix-1"), 0o700))
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	require.NoError(t, lock.Lock())
	defer lock.Close()
	_, err := Write(t.Context(), dir, save(t))
	require.ErrorContains(t, err, "another command is writing")
	assert.DirExists(t, filepath.Join(dir, ".matrix-1"))
}

func TestACancelEndsABlockedRead(t *testing.T) {
	report, dir := save(t), filepath.Join(t.TempDir(), "site")
	for name, command := range map[string]func(context.Context, string) error{
		"matrix": func(ctx context.Context, fifo string) error { _, err := Write(ctx, dir, fifo); return err },
		"diff":   func(ctx context.Context, fifo string) error { _, err := Diff(ctx, report, fifo, ""); return err },
	} {
		fifo := filepath.Join(t.TempDir(), "fifo")
		require.NoError(t, syscall.Mkfifo(fifo, 0o600))
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- command(ctx, fifo) }()
		// This returns once the command has opened the other end, where it then waits for data.
		writer, err := os.OpenFile(fifo, os.O_WRONLY, 0)
		require.NoError(t, err)
		cancel()
		require.ErrorIs(t, <-ended, context.Canceled, name)
		require.NoError(t, writer.Close())
	}
	assert.NoDirExists(t, dir)
}

// cancelledOnceStaged ends as soon as Write has made its staging folder.
type cancelledOnceStaged struct {
	context.Context
	dir string
}

func (c cancelledOnceStaged) Err() error {
	if found, _ := os.ReadDir(c.dir); len(found) > len(entries) {
		return context.Canceled
	}
	return nil
}

func TestACancelKeepsTheEarlierMatrix(t *testing.T) {
	dir := site(t, save(t))
	before := tree(t, dir)
	_, err := Write(cancelledOnceStaged{t.Context(), dir}, dir, save(t, unavailable))
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, before, tree(t, dir))
}
