package firecracker

import (
	"context"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

var asyncIO = external.Mode{Name: "async-io", Summary: "the disk's requests go through io_uring, in place of blocking calls"}

// addDisk names the image by a relative path, at which Firecracker's snapshot guide has each clone find its own.
func (d driver) addDisk(ctx context.Context, machine adapter.Machine) error {
	disk, found := machine.Device(adapter.Disk)
	if !found {
		return nil
	}
	// Under the default cache type the guest sends no flushes.
	drive := external.Object{"drive_id": "clonecheck", "path_on_host": external.DiskFile, "is_root_device": false, "cache_type": "Writeback"}
	if machine.Mode == asyncIO.Name {
		drive["io_engine"] = "Async"
	}
	if disk.Rate > 0 {
		drive["rate_limiter"] = external.TokenBucket(disk.Rate)
	}
	return d.Put(ctx, "drives/clonecheck", drive)
}

func (d driver) addReadOnlyDisk(ctx context.Context, machine adapter.Machine) error {
	if _, found := machine.Device(adapter.ReadOnlyDisk); !found {
		return nil
	}
	return d.Put(ctx, "drives/clonecheck_ro", external.Object{
		"drive_id": "clonecheck_ro", "path_on_host": external.ReadOnlyDiskFile, "is_root_device": false, "is_read_only": true,
	})
}
