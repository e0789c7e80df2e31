package lab

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sparseSize, markAt = 4 << 30, 3<<30 + 1

var denseContents = bytes.Repeat([]byte("dense"), 500_000)

func sparseTree(t *testing.T) string {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "sub"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "sub", "dense\xff"), denseContents, 0o700))
	require.NoError(t, os.Symlink("sub", filepath.Join(dir, "link")))
	file, err := os.Create(filepath.Join(dir, "memory"))
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, file.Truncate(sparseSize))
	require.NoError(t, file.Chmod(0o440))
	_, err = file.WriteAt([]byte("mark"), markAt)
	require.NoError(t, err)
	return dir
}

func requireSparseTree(t *testing.T, dir string) {
	dense, err := os.ReadFile(filepath.Join(dir, "link", "dense\xff"))
	require.NoError(t, err)
	assert.True(t, bytes.Equal(denseContents, dense))
	target, err := os.Readlink(filepath.Join(dir, "link"))
	require.NoError(t, err)
	assert.Equal(t, "sub", target)

	file, err := os.Open(filepath.Join(dir, "memory"))
	require.NoError(t, err)
	defer file.Close()
	info, err := file.Stat()
	require.NoError(t, err)
	assert.EqualValues(t, sparseSize, info.Size())
	assert.Equal(t, fs.FileMode(0o440), info.Mode())
	assert.Less(t, info.Sys().(*syscall.Stat_t).Blocks*512, int64(8<<20), "the holes were filled")
	mark := make([]byte, 6)
	_, err = file.ReadAt(mark, markAt-1)
	require.NoError(t, err)
	assert.Equal(t, "\x00mark\x00", string(mark))
}

// tape is a connection that plays back what was written to it.
type tape struct {
	net.Conn
	data *bytes.Buffer
}

func (c tape) Read(p []byte) (int, error)  { return c.data.Read(p) }
func (c tape) Write(p []byte) (int, error) { return c.data.Write(p) }

// record returns the frames of a copy of a folder, with four bytes at offset in each file.
func record(offset uint64, entries ...entry) []byte {
	frames := &bytes.Buffer{}
	s := newStream(tape{data: frames})
	_ = s.sendJSON(frameEntry, entry{Path: []byte("."), Mode: fs.ModeDir | 0o755})
	for _, e := range entries {
		_ = s.sendJSON(frameEntry, e)
		if e.Mode.IsRegular() {
			_ = s.send(frameData, append(binary.BigEndian.AppendUint64(nil, offset), "data"...))
		}
	}
	s.sendResult(nil)
	return frames.Bytes()
}

func replay(frames []byte, destination string) error {
	return receiveTree(newStream(tape{data: bytes.NewBuffer(frames)}), destination, true)
}

func fileEntry(path string) entry { return entry{Path: []byte(path), Mode: 0o644, Size: 4} }

var badCopies = map[string][]byte{
	"parent":       record(0, fileEntry("../outside")),
	"through link": record(0, entry{Path: []byte("up"), Mode: fs.ModeSymlink, Target: []byte("..")}, fileEntry("up/outside")),
	"past the end": record(1, fileEntry("file")),
	"huge frame":   {byte(frameData), 0xff, 0xff, 0xff, 0xff},
}

func TestBadCopiesAreRefused(t *testing.T) {
	for name, frames := range badCopies {
		parent := t.TempDir()
		require.Error(t, replay(frames, filepath.Join(parent, "to")), name)
		assert.NoFileExists(t, filepath.Join(parent, "outside"), name)
	}
}

func TestCutCopyKeepsTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o644))
	frames := record(0, fileEntry("file"))
	for _, step := range []struct {
		length int
		want   string
	}{{len(frames) - 1, "old"}, {len(frames), "data"}} {
		err := replay(frames[:step.length], dir)
		assert.Equal(t, step.length == len(frames), err == nil, "%v", err)
		got, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, step.want, string(got))
		names, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Len(t, names, 1)
	}
}

func TestACopyOutLeavesTheHostsFilesAlone(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "mine"), []byte("old"), 0o644))
	copyOut := func(e entry) error {
		return receiveTree(newStream(tape{data: bytes.NewBuffer(record(0, e))}), dir, false)
	}
	require.NoError(t, copyOut(fileEntry("new")))
	require.ErrorIs(t, copyOut(fileEntry("mine")), fs.ErrExist)
	require.ErrorIs(t, copyOut(entry{Path: []byte("mine"), Mode: fs.ModeSymlink, Target: []byte("new")}), fs.ErrExist)
	got, err := os.ReadFile(filepath.Join(dir, "mine"))
	require.NoError(t, err)
	assert.Equal(t, "old", string(got))
	info, err := os.Stat(dir)
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o700), info.Mode().Perm())
}

func TestOnlyTheHostsFullDiskIsENOSPC(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	require.NoError(t, err)
	r := &receiver{file: &renameio.PendingFile{File: full}, current: fileEntry("file")}
	defer full.Close()
	require.ErrorIs(t, r.write(make([]byte, 8+4)), syscall.ENOSPC)

	s := newStream(tape{data: &bytes.Buffer{}})
	s.sendResult(syscall.ENOSPC)
	err = s.result()
	require.ErrorContains(t, err, "no space")
	require.NotErrorIs(t, err, syscall.ENOSPC)
}

func FuzzReceiveTree(f *testing.F) {
	f.Add(record(0, fileEntry("file")))
	for _, frames := range badCopies {
		f.Add(frames)
	}
	f.Fuzz(func(t *testing.T, frames []byte) {
		parent := t.TempDir()
		_ = replay(frames, filepath.Join(parent, "to"))
		names, err := os.ReadDir(parent)
		require.NoError(t, err)
		for _, name := range names {
			assert.Equal(t, "to", name.Name())
		}
	})
}
