package openvmm

import (
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

var disks = external.Disks{Args: func(adapter.Device) []string {
	// Without a PCIe port the disk would be offered on VMBus.
	return []string{"--pcie-root-complex", "disks", "--pcie-root-port", "disks:disk", "--virtio-blk", "file:" + external.DiskFile + ",pcie_port=disk"}
}}
