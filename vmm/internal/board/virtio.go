package board

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/clonecheck/clonecheck/vmm/internal/device/virtio"
)

// slots has the virtio devices that a board of the ACPI model may have beside vsock.
var slots = []slot{diskSlot, nicSlot, readOnlyDiskSlot}

// virtioDevice is a device behind virtio's MMIO transport. It starts quiesced, and is safe for concurrent use.
type virtioDevice interface {
	Read(offset uint64, data []byte)
	Write(offset uint64, data []byte)
	// SetRunning(false) returns once the device neither uses guest memory nor interrupts.
	SetRunning(running bool)
	Close()
}

// statefulDevice has the saved state S.
type statefulDevice[S any] interface {
	virtioDevice
	Save() S
	Load(state S) error
}

// slot is the place of one kind of device. Snapshots depend on its name and number.
type slot struct {
	name    string
	address uint64
	irq     uint8
	wanted  func(Config) bool
	attach  func(*Board) (attached, error)
	check   func(json.RawMessage) error
}

// attached is a device in its slot.
type attached struct {
	virtioDevice
	slot *slot
	save func() (json.RawMessage, error)
	load func(json.RawMessage) error
}

// newSlot takes a number from 0 to 7, which gives the address and the interrupt.
func newSlot[S any, P interface {
	*S
	Validate() error
}](name string, number uint8, wanted func(Config) bool, create func(b *Board, interrupt func()) (statefulDevice[S], error)) slot {
	parse := func(data json.RawMessage) (state S, err error) {
		if err = decodeStrictly(data, &state); err == nil {
			err = P(&state).Validate()
		}
		return state, err
	}
	s := slot{name: name, address: firstSlotAddress + uint64(number)*virtio.Size, irq: firstSlotIRQ + number, wanted: wanted}
	s.check = func(data json.RawMessage) error {
		_, err := parse(data)
		return err
	}
	s.attach = func(b *Board) (attached, error) {
		device, err := create(b, b.line(s.irq))
		return attached{
			virtioDevice: device, slot: &s,
			save: func() (json.RawMessage, error) { return json.Marshal(device.Save()) },
			load: func(data json.RawMessage) error {
				state, err := parse(data)
				if err != nil {
					return err
				}
				return device.Load(state)
			},
		}, err
	}
	return s
}

func (b *Board) fillSlots() error {
	for _, s := range slots {
		if !s.wanted(b.config) {
			continue
		}
		if b.config.Model != ACPI {
			return fmt.Errorf("the model %q has no virtio, and so no %s", b.config.Model, s.name)
		}
		device, err := s.attach(b)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		b.devices = append(b.devices, device)
	}
	return nil
}

// virtioAt returns the device that has a register at an address, or nil.
func (b *Board) virtioAt(address uint64) (_ virtioDevice, offset uint64) {
	if b.vsock != nil && address-vsockAddress < virtio.Size {
		return b.vsock, address - vsockAddress
	}
	for _, device := range b.devices {
		if offset := address - device.slot.address; offset < virtio.Size {
			return device.virtioDevice, offset
		}
	}
	return nil, 0
}

// slotStates has the saved state of each slot that is filled, by its name.
type slotStates map[string]json.RawMessage

func (states slotStates) validate() error {
	for _, name := range slices.Sorted(maps.Keys(states)) {
		at := slices.IndexFunc(slots, func(s slot) bool { return s.name == name })
		if at < 0 {
			return fmt.Errorf("it has a device %q, which this release does not know", name)
		}
		if err := slots[at].check(states[name]); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (b *Board) saveSlots() (states slotStates, err error) {
	states = slotStates{}
	for _, device := range b.devices {
		if states[device.slot.name], err = device.save(); err != nil {
			return nil, fmt.Errorf("%s: %w", device.slot.name, err)
		}
	}
	return states, nil
}

// loadSlots refuses a state whose devices are not this board's, since the guest cannot learn of a change.
func (b *Board) loadSlots(states slotStates) error {
	for _, s := range slots {
		switch _, saved := states[s.name]; {
		case saved && !s.wanted(b.config):
			return fmt.Errorf("the snapshot has a %s, and the clone was given none", s.name)
		case !saved && s.wanted(b.config):
			return fmt.Errorf("the clone was given a %s, and the snapshot has none", s.name)
		}
	}
	for _, device := range b.devices {
		if err := device.load(states[device.slot.name]); err != nil {
			return fmt.Errorf("%s: %w", device.slot.name, err)
		}
	}
	return nil
}
