// Package snapshot reads and writes snapshots. docs/vm.md#snapshots describes the format.
package snapshot

import (
	"errors"
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

const (
	// Format is the newest version that this package reads. It adds a disk to format 1, in which a snapshot without one is still written.
	Format = 2
	// MaxMemoryBytes limits a guest's RAM.
	MaxMemoryBytes = 1 << 40

	maxStateBytes = 32 << 20
	// maxStateValues bounds what decoding allocates: two bytes of JSON can stand for a whole VP.
	maxStateValues = 1 << 18

	pageSize   = 4096
	stateFile  = "state"
	memoryFile = "memory"
)

// State is everything in a snapshot but guest memory.
type State struct {
	// Backend names the backend that saved it.
	Backend  string            `json:"backend"`
	CPU      contract.CPU      `json:"cpu"`
	Topology contract.Topology `json:"topology"`
	// Generation is the ID of the VM that was captured.
	Generation protocol.Generation `json:"generation"`
	// Guest is nil if the guest was not prepared. Such a snapshot can only be restored without repair.
	Guest  *protocol.Declaration `json:"guest"`
	Clock  Clock                 `json:"clock"`
	Memory Memory                `json:"memory"`
	// Disk is nil if the guest has none.
	Disk *Disk `json:"disk,omitempty"`
	// Model names the set of devices, and Devices is their state.
	Model   string `json:"model"`
	Devices []byte `json:"devices"`
	VPs     []VP   `json:"vps"`
}

// Clock is time at the boundary.
type Clock struct {
	// Policy is the source's, which a clone keeps unless its restore names another.
	Policy contract.ClockPolicy `json:"policy"`
	Guest  contract.Time        `json:"guest"`
	// Host is the wall clock, the only one of the host's that outlasts a reboot.
	Host time.Time `json:"host"`
}

// Memory describes the memory file.
type Memory struct {
	Bytes uint64 `json:"bytes"`
	// Checksum is the XXH64 of each page that is not all zero, in order, each after its offset.
	Checksum string `json:"xxh64"`
}

// VP is one virtual processor.
type VP struct {
	Index int `json:"index"`
	// Timer is the TSC deadline, or zero.
	Timer uint64          `json:"timer"`
	State backend.VPState `json:"state"`
}

// format is the oldest that can hold the snapshot, so that a release which would miss a part of it refuses it.
func (s *State) format() int {
	if s.Disk == nil {
		return 1
	}
	return Format
}

func (s *State) validate() error {
	if s.Memory.Bytes == 0 || s.Memory.Bytes > MaxMemoryBytes || s.Memory.Bytes%pageSize != 0 {
		return fmt.Errorf("a memory size of %d bytes is not a whole number of pages up to 1 TiB", s.Memory.Bytes)
	}
	if s.Clock.Host.IsZero() || s.Clock.Guest.Reference < 0 {
		return errors.New("the time of the boundary is missing or negative")
	}
	return errors.Join(s.Clock.Policy.Validate(), s.CPU.Validate())
}

// CheckVPs says how the saved VPs are at odds with the saved topology, if they are.
func (s *State) CheckVPs() error {
	saved := make(map[int]bool, len(s.VPs))
	for _, vp := range s.VPs {
		const apicIDRegister = 0x20 / 16
		apicID := vp.State.Portable.APIC[apicIDRegister]
		switch {
		case vp.Index < 0 || vp.Index >= s.Topology.Capacity:
			return fmt.Errorf("there is state for VP %d, outside a capacity of %d", vp.Index, s.Topology.Capacity)
		case saved[vp.Index]:
			return fmt.Errorf("the state of VP %d is duplicated", vp.Index)
		case apicID != uint32(vp.Index) && apicID != uint32(vp.Index)<<24: // x2APIC and xAPIC forms
			return fmt.Errorf("the state of VP %d has the APIC ID register %#x", vp.Index, apicID)
		case s.Guest != nil && vp.Index < s.Topology.Online && vp.State.Portable.Activity == backend.AwaitingStartup:
			return fmt.Errorf("VP %d is online in the topology, but was never started", vp.Index)
		}
		saved[vp.Index] = true
	}
	for index := range s.Topology.Capacity {
		if !saved[index] {
			return fmt.Errorf("the state of VP %d is missing", index)
		}
	}
	if s.Guest != nil && s.Guest.OnlineVPs != s.Topology.Online {
		return fmt.Errorf("the topology has %d VPs online, but the guest declared %d", s.Topology.Online, s.Guest.OnlineVPs)
	}
	return nil
}
