package qemu

import (
	"fmt"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

var disks = external.Disks{
	Throttles: true, ReadOnly: true,
	Args: func(disk adapter.Device) []string {
		drive := fmt.Sprintf("if=none,id=clonecheck,format=raw,file=%s,throttling.iops-total=%d", external.DiskFile, disk.Rate)
		return []string{"-drive", drive, "-device", "virtio-blk-pci,drive=clonecheck"}
	},
	ReadOnlyArgs: []string{
		"-drive", "if=none,id=clonecheck-ro,format=raw,readonly=on,file=" + external.ReadOnlyDiskFile, "-device", "virtio-blk-pci,drive=clonecheck-ro",
	},
}
