package cloudhypervisor

import (
	"context"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

// addDisk comes between vm.create and vm.boot, so that the user's own disks stay. The snapshot keeps the relative path.
func (d driver) addDisk(ctx context.Context, machine adapter.Machine) error {
	disk, found := machine.Device(adapter.Disk)
	if !found {
		return nil
	}
	config := external.Object{"path": external.DiskFile, "image_type": "Raw"}
	if disk.Rate > 0 {
		config["rate_limiter_config"] = external.TokenBucket(disk.Rate)
	}
	return d.Put(ctx, "vm.add-disk", config)
}

func (d driver) addReadOnlyDisk(ctx context.Context, machine adapter.Machine) error {
	if _, found := machine.Device(adapter.ReadOnlyDisk); !found {
		return nil
	}
	return d.Put(ctx, "vm.add-disk", external.Object{"path": external.ReadOnlyDiskFile, "image_type": "Raw", "readonly": true})
}
