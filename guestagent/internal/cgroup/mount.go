package cgroup

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// ownMount is used only where the guest has no mount that shows the whole hierarchy.
const ownMount = "/run/clonecheck/cgroup"

// mountHierarchy returns the root of the cgroup v2 hierarchy.
func mountHierarchy() (string, error) {
	mounts, err := procfs.GetMounts()
	if err != nil {
		return "", fmt.Errorf("looking for cgroup2: %w", err)
	}
	var options []string
	for _, mount := range mounts {
		if mount.FSType != "cgroup2" {
			continue
		}
		var seen unix.Statfs_t
		if unix.Statfs(mount.MountPoint, &seen) == nil && seen.Type == unix.CGROUP2_SUPER_MAGIC && seen.Flags&unix.ST_RDONLY == 0 && mount.Root == "/" {
			return mount.MountPoint, nil
		}
		// A new mount replaces the options of the whole hierarchy, such as nsdelegate.
		options = slices.DeleteFunc(slices.Sorted(maps.Keys(mount.SuperOptions)), func(name string) bool { return name == "ro" || name == "seclabel" })
	}
	if err := os.MkdirAll(ownMount, 0o755); err != nil {
		return "", err
	}
	if err := unix.Mount("cgroup2", ownMount, "cgroup2", 0, strings.Join(options, ",")); err != nil {
		return "", fmt.Errorf("mounting cgroup2 (the kernel needs CONFIG_CGROUPS): %w", err)
	}
	return ownMount, nil
}
