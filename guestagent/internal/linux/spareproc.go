package linux

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A user namespace may mount proc only while its mount namespace has one with nothing mounted over its files: see
// mnt_already_visible in Linux's fs/namespace.c. The cover of the boot ID would end that, and with it rootless
// containers, so a spare proc is mounted first.

// spareProc is a folder that Linux keeps empty. A sandbox that replaces /proc drops the spare with it.
const spareProc = "/proc/tty/ldisc"

// isProcWhole says whether the mounts have a /proc with nothing over its files. One that is masked on purpose, or has
// a spare already, needs none.
func isProcWhole(mounts []*procfs.MountInfo) bool {
	top := mountOf(mounts, BootIDFile)
	return top != nil && top.FSType == "proc" && top.MountPoint == "/proc" && !slices.ContainsFunc(mounts, func(m *procfs.MountInfo) bool {
		// Linux makes these two as mount points, and does not count what is on them.
		return m.ParentID == top.MountID && m.MountPoint != "/proc/sys/fs/binfmt_misc" && m.MountPoint != "/proc/fs/nfsd"
	})
}

// mountOf returns the mount that a path without links leads to, or nil.
func mountOf(mounts []*procfs.MountInfo, file string) (top *procfs.MountInfo) {
	for _, m := range mounts {
		holds := m.MountPoint == "/" || strings.HasPrefix(file+"/", m.MountPoint+"/")
		if holds && (top == nil || len(m.MountPoint) > len(top.MountPoint) || m.MountPoint == top.MountPoint && m.MountID != top.ParentID) {
			top = m
		}
	}
	return top
}

// keepProcMountable acts in the caller's mount namespace, which has those mounts.
func keepProcMountable(mounts []*procfs.MountInfo, mountSpare func() error) error {
	if !isProcWhole(mounts) || errors.Is(unix.Access(spareProc, unix.F_OK), unix.ENOENT) {
		return nil
	}
	err := mountSpare()
	if err == nil {
		// A bind mount leaves out what is mounted below, so no path leads to the spare.
		err = unix.Mount(path.Dir(spareProc), path.Dir(spareProc), "", unix.MS_BIND, "")
	}
	if err != nil {
		return fmt.Errorf("mounting a spare proc on %s, which rootless containers will need in a clone: %w", spareProc, err)
	}
	return nil
}

func mountNewProc() error {
	return unix.Mount("proc", spareProc, "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
}

// bindProc is for a container, whose own proc shows only its processes. The cover must not propagate to the copy.
func bindProc() error {
	if err := unix.Mount("/proc", spareProc, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return unix.Mount("", spareProc, "", unix.MS_PRIVATE, "")
}
