package adapter

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
)

// Machine is what a boot, a snapshot or a restore asks for beyond vCPUs and memory. The zero value is the target's
// default machine, and is not sent.
type Machine struct {
	// Devices are this VM's own, at most one of a kind. A clone's take the place of its source's, in the same order.
	Devices []Device `json:"devices,omitempty"`
	// Mode is one of Description.Modes.
	Mode string `json:"mode,omitempty"`
	// Parent is the directory of the snapshot that the request's snapshot is a diff against.
	Parent string `json:"parent,omitempty"`
}

// IsZero says whether m is the default machine.
func (m Machine) IsZero() bool { return len(m.Devices) == 0 && m.Mode == "" && m.Parent == "" }

// Disk is the kind of a virtio block device. Its Path is a raw image, which exists at a boot. A snapshot keeps the image as
// it is at the boundary, and a restore makes Path from that.
const Disk = "disk"

// ReadOnlyDisk is the kind of a virtio block device that a source shares with its clones. Its Path is a raw image or a block
// device, perhaps behind a symbolic link. A target neither changes nor copies it.
const ReadOnlyDisk = "read-only-disk"

// Device returns the device of a kind, if the machine has one.
func (m Machine) Device(kind string) (Device, bool) {
	at := slices.IndexFunc(m.Devices, func(d Device) bool { return d.Kind == kind })
	if at < 0 {
		return Device{}, false
	}
	return m.Devices[at], true
}

// DeviceCapability returns the claim to a kind of device.
func DeviceCapability(kind string) Capability { return Capability("device:" + kind) }

// Device is a disk, a NIC or the like.
type Device struct {
	// Kind needs the capability "device:KIND".
	Kind string `json:"kind"`
	// Path is the device's end on the host, such as an image or a socket, if it has one.
	Path string `json:"path,omitempty"`
	// Rate, if set, asks for a limit on the requests that the device takes in a second, so that some wait in its queue.
	// A target may ignore it.
	Rate int `json:"rate,omitempty"`
}

// Kinds of Device.
const (
	// NIC is a virtio network device. Its Path is a Unix socket on which the harness listens. The target connects to it, and
	// each Ethernet frame there follows its length, which is 32 bits and big-endian.
	NIC = "nic"
	// Balloon is a virtio balloon, empty at the boot. A target that claims it is a Ballooner.
	Balloon = "balloon"
	// RNG is a virtio entropy device.
	RNG = "rng"
)

// ErrUnclaimed refuses a Machine. It is not an *Error, so no case takes it for a refusal by the VMM.
var ErrUnclaimed = errors.New("the request's machine cannot be served")

// claims is the last description that crossed a connection. Until there is one, nothing is claimed.
type claims struct{ atomic.Pointer[Description] }

func (c *claims) latest() *Description { return cmp.Or(c.Load(), &Description{}) }

// check refuses a Machine with a part that is not claimed. An adapter ignores the fields that it does not know,
// so a case would otherwise pass on a machine that it did not ask for.
func (c *claims) check(m Machine) error {
	d := c.latest()
	for i, device := range m.Devices {
		if _, twice := (Machine{Devices: m.Devices[:i]}).Device(device.Kind); twice {
			return fmt.Errorf("%w: it has two devices of the kind %q", ErrUnclaimed, device.Kind)
		}
		if need := DeviceCapability(device.Kind); !d.Has(need) {
			return fmt.Errorf("%w: %s", ErrUnclaimed, need.Unclaimed())
		}
	}
	if m.Mode != "" && !slices.Contains(d.Modes, m.Mode) {
		return fmt.Errorf("%w: the target has no mode %q", ErrUnclaimed, m.Mode)
	}
	if m.Parent != "" && !d.Has(DiffSnapshots) {
		return fmt.Errorf("%w: %s", ErrUnclaimed, DiffSnapshots.Unclaimed())
	}
	return nil
}
