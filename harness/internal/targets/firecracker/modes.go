package firecracker

import (
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
)

var modes = []external.Mode{
	{
		Name: "pci", Summary: "virtio devices on PCI, in place of MMIO",
		Settings: external.Settings{Args: []string{"--enable-pci"}},
		Drivers:  []kernel.Driver{{Option: "VIRTIO_PCI", Module: "virtio_pci", Purpose: "Firecracker's devices on PCI"}},
	},
}
