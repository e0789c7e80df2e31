package rig

import (
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
)

// hostEnds makes the host's end of a device for a new VM, and returns its path. A kind that is not here has none.
var hostEnds = map[string]func(*VM) string{
	adapter.Disk: newDisk, adapter.ReadOnlyDisk: func(vm *VM) string { return vm.T.Guest.RootDisk }, adapter.NIC: (*VM).listenOnLink,
}

// attachDevices gives the VM its own device of each kind that its guest has. A clone's From is set by then.
func (vm *VM) attachDevices() []adapter.Device {
	for _, kind := range vm.Guest.Devices {
		if need := adapter.DeviceCapability(kind); !vm.T.Description.Has(need) {
			vm.T.Unsupportedf(reports.LacksFeature, "%s", need.Unclaimed())
		}
		device := adapter.Device{Kind: kind, Rate: vm.Guest.Rate}
		if hostEnd := hostEnds[kind]; hostEnd != nil {
			device.Path = hostEnd(vm)
		}
		vm.Devices = append(vm.Devices, device)
	}
	return vm.Devices
}
