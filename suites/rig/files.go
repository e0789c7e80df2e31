package rig

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/prometheus/procfs"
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
	proc, err := procfs.NewDefaultFS()
	t.Try(err)
	memory, err := proc.Meminfo()
	t.Try(err)
	if lack := lackOfRoom(snapshots, memoryMiB, int(disk.Bavail*uint64(disk.Bsize)>>20), int(*memory.MemAvailable>>10), disk.Type == unix.TMPFS_MAGIC); lack != "" {
		t.Unavailablef("%s", lack)
	}
}

// lackOfRoom counts in MiB. A VMM with dense snapshots may also hold all of a guest's RAM.
func lackOfRoom(snapshots, guest, freeDisk, freeMemory int, diskIsMemory bool) string {
	const spare = 512
	files, memory := snapshots*guest, guest+spare
	if diskIsMemory {
		memory += files
	}
	switch {
	case freeDisk < files+spare:
		return fmt.Sprintf("this target's snapshots of a guest of %d MiB need %d MiB, and the host's scratch folder has %d", guest, files+spare, freeDisk)
	case freeMemory < memory:
		return fmt.Sprintf("on this target a guest of %d MiB may need %d MiB of memory, and the host has %d", guest, memory, freeMemory)
	}
	return ""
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
