package openvmm

import (
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

// It claims no read-only disk, so that an audit keeps its root in RAM: a clone's PCIe devices never interrupt.
var disks = external.Disks{Args: func(adapter.Device) []string {
	// Without a PCIe port the disk would be offered on VMBus. Linux ignores an ECAM above 4 GiB unless it has CONFIG_DMI.
	return []string{
		"--pcie-ecam-below-4gb", "--pcie-root-complex", "disks", "--pcie-root-port", "disks:disk",
		"--virtio-blk", "file:" + external.DiskFile + ",pcie_port=disk",
	}
}}
