package intree

import (
	"maps"
	"slices"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/vmm"
)

// devices has, for each kind that the ACPI model claims, how a device of it enters a VM's options.
var devices = map[string]func(options *vmm.Options, device adapter.Device){
	adapter.Disk: func(options *vmm.Options, device adapter.Device) {
		options.Disk = vmm.Disk{Path: device.Path, Rate: device.Rate}
	},
	adapter.ReadOnlyDisk: func(options *vmm.Options, device adapter.Device) { options.ReadOnlyDisk = device.Path },
	adapter.NIC:          func(options *vmm.Options, device adapter.Device) { options.Link = device.Path },
}

func deviceCapabilities() (claims []adapter.Capability) {
	for _, kind := range slices.Sorted(maps.Keys(devices)) {
		claims = append(claims, adapter.DeviceCapability(kind))
	}
	return append(claims, adapter.DiskCopies, adapter.DiskRate, adapter.NetworkIdentity)
}

func attachDevices(options *vmm.Options, machine adapter.Machine) {
	for _, device := range machine.Devices {
		if attach := devices[device.Kind]; attach != nil {
			attach(options, device)
		}
	}
}
