package external

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/internal/sparse"
)

// DiskFile is a hard link to the VM's own image, relative to its directory. So a snapshot that keeps this path gives each clone
// its own disk, in a chroot too. In a snapshot it is the harness's copy of the image.
const DiskFile = "disk.img"

// ReadOnlyDiskFile is a symbolic link to the read-only disk, relative to the VM's directory. So the user's own path needs
// no quoting in a VMM's arguments.
const ReadOnlyDiskFile = "read-only.img"

// Disks says how a VMM takes a disk. It has no way to copy one, so the harness does that.
type Disks struct {
	// Args, if set, returns the arguments that attach DiskFile, to a clone too. Otherwise the Driver's Boot attaches it.
	Args func(adapter.Device) []string
	// ReadOnly says that it takes ReadOnlyDiskFile too. ReadOnlyArgs are for that what Args are for DiskFile.
	ReadOnly     bool
	ReadOnlyArgs []string
	// Throttles says that the disk keeps to its Rate.
	Throttles bool
}

func (disks *Disks) describe(d *adapter.Description) {
	if disks == nil {
		return
	}
	d.Capabilities = append(d.Capabilities, adapter.HasDisk, adapter.DiskCopies)
	if disks.ReadOnly {
		d.Capabilities = append(d.Capabilities, adapter.HasReadOnlyDisk)
	}
	if disks.Throttles {
		d.Capabilities = append(d.Capabilities, adapter.DiskRate)
	}
	d.HarnessProvides = append(slices.Clip(d.HarnessProvides), adapter.DiskCopies)
}

func (disks *Disks) args(l Launch) (list []string) {
	if disk, found := l.Device(adapter.Disk); found && disks.Args != nil {
		list = disks.Args(disk)
	}
	if _, found := l.Device(adapter.ReadOnlyDisk); found {
		list = append(list, disks.ReadOnlyArgs...)
	}
	return list
}

// TokenBucket is the limit on requests in the APIs of Firecracker and Cloud Hypervisor, which refill ten times a second.
func TokenBucket(rate int) Object {
	return Object{"ops": Object{"size": max(rate/10, 1), "refill_time": 100}}
}

// attachDisks links the VM's images into its directory. A clone's writable one is first copied from its snapshot.
func (v *vm) attachDisks(dir string, l Launch) error {
	if shared, found := l.Device(adapter.ReadOnlyDisk); found {
		if err := os.Symlink(shared.Path, filepath.Join(dir, ReadOnlyDiskFile)); err != nil {
			return err
		}
	}
	disk, ok := l.Device(adapter.Disk)
	if !ok {
		return nil
	}
	if l.Restore != nil {
		if err := sparse.CopyTree(filepath.Join(l.Restore.Snapshot, DiskFile), disk.Path); err != nil {
			return fmt.Errorf("copying the snapshot's disk: %w", err)
		}
	}
	v.disk = disk.Path
	return os.Link(disk.Path, filepath.Join(dir, DiskFile))
}

// saveDisk comes after the VMM's own save, which may complete requests, and before the source runs again.
func (v *vm) saveDisk(snapshot string) error {
	if v.disk == "" {
		return nil
	}
	if err := sparse.CopyTree(v.disk, filepath.Join(snapshot, DiskFile)); err != nil {
		return fmt.Errorf("copying the disk into the snapshot: %w", err)
	}
	return nil
}
