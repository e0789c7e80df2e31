package fingerprint

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/scan"
)

// guest is the machine, or a test's fake.
type guest struct {
	// root is put before each path.
	root string
	// mounts says of each mount point whether it is local.
	mounts map[string]bool
	// network is scan.ReadNetwork.
	network func(add func(name string, value []byte)) error
	// spareTimes keeps the calling goroutine from changing access times.
	spareTimes func()
}

func thisGuest() (guest, error) {
	mounts, err := procfs.GetMounts()
	if err != nil {
		return guest{}, fmt.Errorf("a fingerprint needs /proc: %w", err)
	}
	types, err := os.ReadFile("/proc/filesystems")
	if err != nil {
		return guest{}, err
	}
	g := guest{mounts: localMounts(mounts, string(types)), network: scan.ReadNetwork}
	g.spareTimes = func() { viewReadOnly(g.mounts) }
	return g, nil
}

// localMounts goes by types, since a statfs(2) can hang on a server or set off an automount. Local is the root, what
// /proc/filesystems says needs a device, and the other types that hold files of this machine.
func localMounts(mounts []*procfs.MountInfo, filesystems string) map[string]bool {
	types := []string{"tmpfs", "ramfs", "overlay", "aufs", "zfs", "ubifs", "jffs2"}
	for line := range strings.Lines(filesystems) {
		if words := strings.Fields(line); len(words) == 1 {
			types = append(types, words[0])
		}
	}
	local := map[string]bool{}
	for _, mount := range mounts {
		// Storing the condition itself would be a SETcc to memory, which QEMU 7.2's TCG can get wrong.
		if point := scan.UnescapeMount(mount.MountPoint); slices.Contains(types, mount.FSType) {
			local[point] = true
		} else {
			local[point] = false
		}
	}
	local["/"] = true
	return local
}

// viewReadOnly gives the calling goroutine a thread whose mounts are read-only. O_NOATIME spares files and folders, but
// only this spares the links in a path. It takes CAP_SYS_ADMIN. A bind remount does not propagate: see mount_namespaces(7).
func viewReadOnly(mounts map[string]bool) {
	runtime.LockOSThread()
	if unix.Unshare(unix.CLONE_NEWNS) != nil {
		return
	}
	for point, local := range mounts {
		if local {
			// It fails for a mount that another hides, and for the root of a chroot.
			_ = unix.Mount("", point, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
		}
	}
}
