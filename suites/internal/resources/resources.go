// Package resources is for the processes, files and sockets that a target has on the host.
package resources

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/internal/proctree"
	"github.com/clonecheck/clonecheck/internal/sparse"
)

// Family returns the adapter's process, and then all that it has started, abandoned ones included.
func Family(t *harness.T) (family []procfs.Proc) {
	leader, err := procfs.NewProc(t.TargetPID)
	if err != nil {
		t.Brokenf("the adapter's process %d is not in /proc", t.TargetPID)
	}
	if _, err := leader.FileDescriptors(); err != nil {
		t.Brokenf("the adapter must run as the same user as clonecheck, to be checked for leaks: %v", err)
	}
	adopter, adopted := t.TargetOrphanParent()
	// An orphan is no descendant any more. If the harness does not adopt it, only its group gives it away.
	isOrphan := func(stat procfs.ProcStat) bool { return adopted && stat.PPID == adopter || stat.PGRP == t.TargetPID }
	descendants, err := proctree.Descendants(t.TargetPID, isOrphan)
	t.Try(err)
	family = append(family, leader)
	for _, pid := range descendants {
		if process, err := procfs.NewProc(pid); err == nil {
			family = append(family, process)
		}
	}
	return family
}

// NeedRoom ends the case as unavailable if the target's snapshots of a guest would not fit.
func NeedRoom(t *harness.T, snapshots, memoryMiB int) {
	if !t.Description.DenseSnapshots {
		return
	}
	var disk unix.Statfs_t
	t.Try(unix.Statfs(filepath.Dir(t.NewPath("room")), &disk))
	if lack := lackOfRoom(snapshots, memoryMiB, int(disk.Bavail*uint64(disk.Bsize)>>20), AvailableMemory(t)>>20, disk.Type == unix.TMPFS_MAGIC); lack != "" {
		t.Unavailablef("%s", lack)
	}
}

// AvailableMemory returns MemAvailable of /proc/meminfo, in bytes.
func AvailableMemory(t *harness.T) int {
	proc, err := procfs.NewDefaultFS()
	t.Try(err)
	memory, err := proc.Meminfo()
	t.Try(err)
	return int(*cmp.Or(memory.MemAvailableBytes, new(uint64)))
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

// WalkFiles visits the regular files below root.
func WalkFiles(t *harness.T, root string, visit func(path string, size int64)) {
	t.Try(filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			visit(path, info.Size())
		}
		return err
	}))
}

// LargestFile returns the path of the largest file below root, which in a snapshot holds the memory. It is empty if there is none.
func LargestFile(t *harness.T, root string) (largest string) {
	var most int64
	WalkFiles(t, root, func(path string, size int64) {
		if size > most {
			largest, most = path, size
		}
	})
	return largest
}

// WalkPages visits the pages of a snapshot's files. It leaves out those of zeros, since a file system may
// turn a hole into one when it is read.
func WalkPages(t *harness.T, root string, visit func(path string, offset int64, page []byte)) {
	var zeros [4096]byte
	WalkFiles(t, root, func(path string, _ int64) {
		file, err := os.Open(path)
		t.Try(err)
		defer file.Close()
		t.Try(sparse.Walk(file, func(at int64, data []byte) error {
			for page := range slices.Chunk(data, len(zeros)) {
				if !bytes.Equal(page, zeros[:len(page)]) {
					visit(path, at, page)
				}
				at += int64(len(page))
			}
			return nil
		}))
	})
}

// Serve listens on a Unix socket until the case ends, and calls serve for each connection. Connections outlast the listener.
func Serve(t *harness.T, path string, serve func(net.Conn)) net.Listener {
	listener, err := net.Listen("unix", path)
	t.Try(err)
	t.Cleanup(func() { listener.Close() })
	// A jailed VMM runs as another user. The case's folder keeps all others out.
	t.Try(os.Chmod(path, 0o666))
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener
}
