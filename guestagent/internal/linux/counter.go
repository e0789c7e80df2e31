package linux

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/process"
	"github.com/clonecheck/clonecheck/guestagent/internal/sysgenid"
)

// supplyCounter mounts the guest's /dev/sysgenid in a view with a /dev of its own.
func (v fileView) supplyCounter() error {
	own, err := os.Stat(sysgenid.Path)
	if err != nil {
		return nil // The guest has none.
	}
	detached, detachErr := detach(sysgenid.Path)
	if detachErr == nil {
		defer unix.Close(detached)
	}
	return v.inside(func() error {
		var dev unix.Statfs_t
		if unix.Statfs(path.Dir(sysgenid.Path), &dev) != nil || dev.Type != unix.TMPFS_MAGIC {
			return nil //nolint:nilerr // Without a /dev in memory, there is no place for it.
		}
		seen, err := os.Lstat(sysgenid.Path)
		switch {
		case err == nil && (os.SameFile(seen, own) || !seen.Mode().IsRegular()):
			return nil
		case detachErr != nil:
			return detachErr
		case err != nil:
			if err := createMountPoint(dev.Flags&unix.ST_RDONLY != 0); err != nil {
				return err
			}
		}
		return attachReadOnly(detached, sysgenid.Path)
	})
}

// createMountPoint must run on a thread that ends afterwards.
func createMountPoint(readOnly bool) error {
	// PrivateDevices= makes the mount read-only, and not its file system, so a copy of the mount can be written.
	dev, err := detach(path.Dir(sysgenid.Path))
	if err != nil {
		return err
	}
	defer unix.Close(dev)
	if readOnly {
		if err := unix.MountSetattr(dev, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return os.NewSyscallError("mount_setattr", err)
		}
	}
	// The tmpfs of a user namespace takes no file from an owner that is not mapped there.
	var owner unix.Stat_t
	if err := unix.Fstat(dev, &owner); err != nil {
		return os.NewSyscallError("fstat", err)
	}
	_, _ = unix.SetfsgidRetGid(int(owner.Gid)) // Neither call reports a failure.
	_, _ = unix.SetfsuidRetUid(int(owner.Uid))
	defer func() { _, _ = unix.SetfsuidRetUid(0) }()
	file, err := unix.Openat(dev, path.Base(sysgenid.Path), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o444)
	if err != nil {
		return &fs.PathError{Op: "create", Path: sysgenid.Path, Err: err}
	}
	// A mapping of an empty file would raise SIGBUS wherever the mount does not show.
	return errors.Join(unix.Ftruncate(file, 4), unix.Close(file))
}

// noteUntold names the processes of other mount namespaces that may have looked for the counter before it was there.
// AWS-LC looks once, at its first draw.
func (n *namespaces) noteUntold(pids []int) {
	own, _ := os.Readlink("/proc/self/ns/mnt")
	for _, pid := range pids {
		if mounts, _ := os.Readlink(process.File(pid, "ns/mnt")); mounts == own {
			continue
		}
		if smaps, _ := os.ReadFile(process.File(pid, "smaps")); watchesForksOnly(string(smaps)) {
			n.notes = append(n.notes, process.Describe(pid)+" watches for a fork as AWS-LC does, but has not mapped "+sysgenid.Path+
				": unless it is restarted, it may repeat its source's random numbers")
		}
	}
}

// watchesForksOnly says whether /proc/PID/smaps has a page with MADV_WIPEONFORK and no counter of restores. The
// droppable pages are those of the vDSO's getrandom, which follows the kernel's reseed.
func watchesForksOnly(smaps string) bool {
	if strings.Contains(smaps, sysgenid.Path) || strings.Contains(smaps, "/dev/vmclock") {
		return false
	}
	for line := range strings.Lines(smaps) {
		if list, ok := strings.CutPrefix(line, "VmFlags:"); ok {
			if flags := strings.Fields(list); slices.Contains(flags, "wf") && !slices.Contains(flags, "dp") {
				return true
			}
		}
	}
	return false
}
