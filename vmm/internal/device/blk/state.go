package blk

import (
	"fmt"

	"github.com/clonecheck/clonecheck/vmm/internal/device/virtio"
)

// State is the device without its image.
type State struct {
	Transport virtio.State `json:"transport"`
	// Sectors is the capacity that the guest has read.
	Sectors uint64 `json:"sectors"`
}

// Validate rejects a state that the device cannot reach.
func (s *State) Validate() error { return s.Transport.Validate(1, features|featureReadOnly) }

// Save returns the state of a quiesced device.
func (d *Device) Save() State {
	d.mu.Lock()
	defer d.mu.Unlock()
	return State{Transport: d.transport.Save(), Sectors: d.config.Sectors}
}

// Load gives a quiesced device a valid state, unless that is of a disk of another size.
func (d *Device) Load(state State) error {
	if state.Sectors != d.config.Sectors {
		return fmt.Errorf("the image has %d sectors, and the guest's disk had %d", d.config.Sectors, state.Sectors)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.transport.Load(state.Transport)
}
