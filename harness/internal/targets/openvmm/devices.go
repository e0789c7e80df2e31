package openvmm

import (
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

// deviceArgs adds the NIC and the entropy device, each on a PCIe port. OpenVMM has no balloon.
func deviceArgs(l external.Launch) (list []string) {
	if nic, found := l.Device(adapter.NIC); found {
		list = append(list, "--pcie-root-port", "devices:nic", "--virtio-net", "pcie_port=nic:tap:"+external.TapName(nic))
	}
	if _, found := l.Device(adapter.RNG); found {
		list = append(list, "--pcie-root-port", "devices:rng", "--virtio-rng", "--virtio-rng-pcie-port", "rng")
	}
	if list != nil {
		// Linux ignores an ECAM above 4 GiB unless it has CONFIG_DMI.
		list = append(list, "--pcie-ecam-below-4gb", "--pcie-root-complex", "devices")
	}
	return list
}
