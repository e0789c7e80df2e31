package rig

import (
	"cmp"
	"errors"
	"os"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// DiskBytes is the size of a guest's disk. The guest uses only its start.
const DiskBytes = 17 << 20

// newDisk makes a blank image for a source. For a clone it only names the file, which the target makes.
func newDisk(vm *VM) string {
	path := vm.T.NewPath("disk")
	if vm.From == nil {
		image, err := os.Create(path)
		vm.T.Try(err)
		_, err = image.WriteAt([]byte(probe.DiskLabel), probe.DiskRingBytes)
		vm.T.Try(errors.Join(err, image.Truncate(cmp.Or(vm.T.Guest.LayerBytes, DiskBytes)), image.Close()))
	}
	return path
}

// DiskPath returns the VM's own image on the host.
func (vm *VM) DiskPath() string {
	disk, _ := adapter.Machine{Devices: vm.Devices}.Device(adapter.Disk)
	return disk.Path
}
