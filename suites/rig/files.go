package rig

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/internal/sparse"
)

// NeedRoom ends the case as unavailable if the target's snapshots of a guest would not fit.
func NeedRoom(t *harness.T, snapshots, memoryMiB int) {
	if !t.Description.DenseSnapshots {
		return
	}
	var disk unix.Statfs_t
	t.Try(unix.Statfs(filepath.Dir(t.NewPath("room")), &disk))
	if free, needed := disk.Bavail*uint64(disk.Bsize)>>20, uint64(snapshots*memoryMiB+512); free < needed {
		t.Unavailablef("this target's snapshots of a guest of %d MiB need %d MiB, and the host's scratch folder has %d", memoryMiB, needed, free)
	}
}

// WalkPages visits the pages of a snapshot's files. It leaves out those of zeros, since a file system may
// turn a hole into one when it is read.
func WalkPages(t *harness.T, root string, visit func(path string, offset int64, page []byte)) {
	t.Try(filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		return walkFile(path, visit)
	}))
}

func walkFile(path string, visit func(path string, offset int64, page []byte)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var zeros [4096]byte
	return sparse.Walk(file, func(at int64, data []byte) error {
		for page := range slices.Chunk(data, len(zeros)) {
			if !bytes.Equal(page, zeros[:len(page)]) {
				visit(path, at, page)
			}
			at += int64(len(page))
		}
		return nil
	})
}
