package vmm_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

// imageContent has data and zeros that begin and end inside pages.
var imageContent = bytes.Repeat(append(bytes.Repeat([]byte{7}, 1536), make([]byte, 8704)...), 3)

func (w *world) newFile(content []byte) string {
	path := w.newPath()
	require.NoError(w, os.WriteFile(path, content, 0o600))
	return path
}

func (w *world) contentOf(path string) []byte {
	content, err := os.ReadFile(path)
	require.NoError(w, err)
	return content
}

func (w *world) bootWithDisk(image, path string) (*guest, error) {
	return w.tryBoot(func(c *vmm.BootConfig) { c.Model, c.DiskImage, c.Disk.Path = vmm.ModelACPI, image, path })
}

func (w *world) capture(source *guest) string {
	path := w.newPath()
	require.NoError(w, source.Snapshot(w.Context(), path, vmm.SnapshotOptions{SkipPrepare: true}))
	return path
}

func (w *world) restoreWithDisk(dir, path string) (*guest, error) {
	return w.restore(w.Context(), dir, func(c *vmm.RestoreConfig) { c.SkipRepair, c.Disk.Path = true, path })
}

func TestEachCloneGetsACopyOfTheDiskAtTheBoundary(t *testing.T) {
	w := newWorld(t)
	image := w.newFile(imageContent)
	source, err := w.bootWithDisk("", image)
	require.NoError(t, err)
	dir := w.capture(source)
	require.NoError(t, os.WriteFile(image, bytes.Repeat([]byte{9}, len(imageContent)), 0o600))

	own := w.newPath()
	_, err = w.restoreWithDisk(dir, own)
	require.NoError(t, err)
	assert.Equal(t, imageContent, w.contentOf(own))
	unnamed, err := w.restoreWithDisk(dir, "")
	require.NoError(t, err)

	saved, err := snapshot.Open(w.capture(unnamed))
	require.NoError(t, err)
	defer saved.Close()
	copied := w.newPath()
	require.NoError(t, saved.CopyTo(t.Context(), copied))
	assert.Equal(t, imageContent, w.contentOf(filepath.Join(copied, snapshot.DiskFile)))
	assert.True(t, bytes.HasPrefix(w.contentOf(filepath.Join(copied, "state")), []byte("clonecheck-snapshot 2 ")), "older releases refuse format 2")
	assert.True(t, bytes.HasPrefix(w.contentOf(filepath.Join(w.template(), "state")), []byte("clonecheck-snapshot 1 ")), "and read one without a disk")
}

func TestNoTwoMachinesShareADisk(t *testing.T) {
	w := newWorld(t)
	image := w.newFile(imageContent)
	source, err := w.bootWithDisk("", image)
	require.NoError(t, err)
	_, err = w.bootWithDisk("", image)
	require.ErrorContains(t, err, "in use by another machine")
	_, err = w.bootWithDisk(image, "")
	require.ErrorContains(t, err, "in use by another machine")
	clone, err := w.restoreWithDisk(w.capture(source), image)
	require.ErrorIs(t, clone.wasRefused(err), os.ErrExist)
	assert.Equal(t, imageContent, w.contentOf(image))

	require.NoError(t, source.Close())
	for range 2 {
		_, err = w.bootWithDisk(image, "")
		require.NoError(t, err)
	}
}

func TestABootRefusesWhatIsNoImage(t *testing.T) {
	w := newWorld(t)
	for _, path := range []string{w.newFile(nil), w.newFile(make([]byte, 700)), w.dir, w.newPath(), os.DevNull} {
		for _, paths := range [][2]string{{path, ""}, {"", path}} {
			_, err := w.bootWithDisk(paths[0], paths[1])
			assert.Equal(t, vmm.CauseRequest, typed(t, err).Cause, paths)
		}
	}
	_, err := w.tryBoot(func(c *vmm.BootConfig) { c.DiskImage = w.newFile(imageContent) })
	require.ErrorContains(t, err, "has no virtio")
}

func TestARestoreWithoutAFittingDiskIsRefused(t *testing.T) {
	w := newWorld(t)
	source, err := w.bootWithDisk(w.newFile(imageContent), "")
	require.NoError(t, err)
	damaged := func(damage func(disk string) error) string {
		dir := w.capture(source)
		require.NoError(t, damage(filepath.Join(dir, snapshot.DiskFile)))
		return dir
	}
	moved := append(make([]byte, 512), imageContent[:len(imageContent)-512]...)
	for reason, dir := range map[string]string{
		"no such file":          damaged(os.Remove),
		"its disk is truncated": damaged(func(disk string) error { return os.Truncate(disk, 512) }),
		"match its checksum":    damaged(func(disk string) error { return os.WriteFile(disk, moved, 0o600) }),
		"the snapshot has none": w.template(),
	} {
		own := w.newPath()
		clone, err := w.restoreWithDisk(dir, own)
		require.ErrorContains(t, clone.wasRefused(err), reason)
		assert.NoFileExists(t, own)
	}
	clone, err := w.restoreWithDisk(w.alter(w.capture(source), func(s *snapshot.State) { s.Disk = nil }), "")
	require.ErrorContains(t, clone.wasRefused(err), "the snapshot has a disk, and the clone was given none")
}
