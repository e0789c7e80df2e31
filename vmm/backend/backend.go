// Package backend defines what the VMM needs from a hypervisor. The lifecycle and the devices are the
// same above every Backend; package backendtest checks that an implementation keeps these rules.
//
// A partition is one VM. Its local APICs live in the hypervisor and every other device in the VMM.
package backend

import (
	"context"
	"errors"

	"github.com/clonecheck/clonecheck/vmm/contract"
)

var (
	// ErrAbsent is wrapped by a backend's constructor when this host has no such hypervisor. Any other
	// error means that it is there but cannot be used.
	ErrAbsent = errors.New("hypervisor not present")
	// ErrShutdown is wrapped by VP.Run when the guest has reset itself or triple-faulted.
	ErrShutdown = errors.New("the guest shut down")
	// ErrUnsupportedState is wrapped by Backend.CheckState and VP.Load for state that the backend
	// cannot take.
	ErrUnsupportedState = errors.New("unsupported backend state")
)

// Backend is an open hypervisor. It is safe for concurrent use.
type Backend interface {
	// Name tags the backend's snapshots, as "kvm" does.
	Name() string
	// Host reports the most that a guest can have here.
	Host() (contract.Host, error)
	// CheckState says, without creating anything, whether Load would understand a VP's backend state.
	CheckState(state Private) error
	// NewPartition creates a VM with no memory and no VPs. The caller has checked the contract.
	NewPartition(config Config) (Partition, error)
	Close() error
}

// Config describes a partition.
type Config struct {
	CPU contract.CPU
	// VPs is the number of VPs that will be created.
	VPs int
}

// Partition is one VM. Only SendMSI may be called while a VP runs, and it may be called from any
// goroutine.
//
// Its clocks are set in this order, at boot, restore and resume alike, once every VP exists and holds
// its state: FreezeTime, TSCBaseFor, SetTSCBase on every VP, TSCBase on every VP, SetReferenceTime,
// ArmTimer on every VP, ThawTime. They are saved by FreezeTime, Time, and Timer on every VP.
type Partition interface {
	// MapMemory makes page-aligned host memory appear as RAM. It stays mapped until Close returns.
	MapMemory(guestAddress uint64, memory []byte) error
	// NewVP creates the VP whose APIC ID is index. VP 0 is runnable and the others await a start-up IPI.
	NewVP(index int) (VP, error)
	// SendMSI delivers an interrupt. One that the guest's local APIC does not accept is no error.
	SendMSI(message MSI) error

	// FreezeTime stops the guest's clocks if the hypervisor can. It may be repeated.
	FreezeTime() error
	// Time reads both clocks at one instant, no earlier than any reading that the guest has taken.
	Time() (contract.Time, error)
	// TSCBaseFor returns the one value that makes a VP's TSC carry on from t: an offset on a hypervisor
	// whose time keeps running, the TSC itself on one that freezes it.
	TSCBaseFor(t contract.Time) (uint64, error)
	// SetReferenceTime makes the paravirtual clock read t.Reference at the instant when the TSC reads t.TSC.
	SetReferenceTime(t contract.Time) error
	// ThawTime lets the clocks run.
	ThawTime() error

	// Close frees the partition and its VPs, none of which may be running. It may be repeated, and it
	// frees all that it can even when it fails.
	Close() error
}

// Prefaulter is a Partition that can map RAM for the guest before a VP first touches it.
type Prefaulter interface {
	// Prefault is a hint, given once every VP holds its state. After an error it is not called again.
	Prefault(guestAddress, length uint64) error
}

// VP is a virtual processor. Its methods may be called from any goroutine, one at a time.
type VP interface {
	// Run executes the guest on the calling goroutine, which is locked to its thread, and sends device
	// accesses to bus. It returns nil once ctx is done, with no access left half finished. If ctx is
	// done already, no instruction is executed.
	Run(ctx context.Context, bus Bus) error

	// Save reads everything but the clocks and the timer.
	Save() (*VPState, error)
	// Load writes state from Save, all of it or an error.
	Load(state *VPState) error

	// SetTSCBase writes the value from Partition.TSCBaseFor.
	SetTSCBase(base uint64) error
	// TSCBase reads that value back from the hypervisor.
	TSCBase() (uint64, error)
	// Timer returns the TSC deadline, or zero if none is armed. It is read before Save: a timer that
	// fires between the two is then delivered twice, which is harmless, and never lost.
	Timer() (uint64, error)
	// ArmTimer sets the TSC deadline from Timer. It follows the clocks, because a hypervisor turns the
	// deadline into a host timer at the moment that it is written.
	ArmTimer(deadline uint64) error
}

// Bus is the VMM's devices, as VPs reach them. It is safe for concurrent use. Data is little-endian and
// 1, 2, 4 or 8 bytes long. An error stops the VP and is returned by Run.
type Bus interface {
	ReadPort(port uint16, data []byte) error
	WritePort(port uint16, data []byte) error
	ReadMemory(address uint64, data []byte) error
	WriteMemory(address uint64, data []byte) error
}

// MSI is a message-signalled interrupt. Every line of the machine is edge-triggered, so no backend has
// to report an end of interrupt.
type MSI struct {
	Address uint64
	Data    uint32
}
