// Package ioapic is an Intel 82093AA I/O APIC whose lines are all edge-triggered, so that all it needs of
// a hypervisor is to send an MSI.
package ioapic

import (
	"fmt"
	"sync"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

const (
	// Address is where the registers are.
	Address = 0xfec00000
	// Size is their length.
	Size = 0x1000
	// LocalAPICAddress is where local APICs have their registers and take MSIs.
	LocalAPICAddress = 0xfee00000
	// Version is that of a chip with no end-of-interrupt register.
	Version = 0x11
	// Pins is the number of lines.
	Pins = 24
)

const (
	offsetSelect, offsetWindow = 0x00, 0x10

	registerID, registerVersion, registerArbitration, registerRoutes = 0, 1, 2, 0x10

	idShift, idMask = 24, 0xf

	routeVectorAndMode = 0x7ff
	routeLogical       = 1 << 11
	routeMasked        = 1 << 16
	// routeWritable leaves out the reserved bits, the delivery status and the remote IRR.
	routeWritable = 0xff<<56 | 0x1afff
)

// State is the whole chip.
type State struct {
	ID     uint8        `json:"id"`
	Select uint8        `json:"select"`
	Routes [Pins]uint64 `json:"routes"`
	// Pending has a bit for each masked pin that has seen an edge. The real chip would drop the edge, and
	// a snapshot that caught the pin masked would then miss the news of its restore.
	Pending uint32 `json:"pending"`
}

// Validate rejects a state that the chip cannot reach.
func (s *State) Validate() error {
	if s.ID > idMask || s.Pending>>Pins != 0 {
		return fmt.Errorf("ID %d or pending pins %#x out of range", s.ID, s.Pending)
	}
	for pin, route := range s.Routes {
		if route&^routeWritable != 0 || route&routeMasked == 0 && s.Pending>>pin&1 != 0 {
			return fmt.Errorf("pin %d has the impossible route %#x", pin, route)
		}
	}
	return nil
}

// IOAPIC is safe for concurrent use.
type IOAPIC struct {
	send func(backend.MSI) error

	mu    sync.Mutex
	state State
}

// New returns a chip with every pin masked.
func New(send func(backend.MSI) error) *IOAPIC {
	a := &IOAPIC{send: send}
	for pin := range a.state.Routes {
		a.state.Routes[pin] = routeMasked
	}
	return a
}

// Pulse makes an edge on a pin.
func (a *IOAPIC) Pulse(pin uint8) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.state.Pending |= 1 << pin
	return a.deliver(pin)
}

func (a *IOAPIC) deliver(pin uint8) error {
	route := a.state.Routes[pin]
	if route&routeMasked != 0 || a.state.Pending>>pin&1 == 0 {
		return nil
	}
	a.state.Pending &^= 1 << pin
	message := backend.MSI{Address: LocalAPICAddress | route>>56<<12, Data: uint32(route & routeVectorAndMode)}
	if route&routeLogical != 0 {
		message.Address |= 1 << 2
	}
	if err := a.send(message); err != nil {
		return fmt.Errorf("deliver interrupt %d: %w", pin, err)
	}
	return nil
}

// Read returns the register at an offset from Address.
func (a *IOAPIC) Read(offset uint64) uint32 {
	a.mu.Lock()
	defer a.mu.Unlock()
	if offset == offsetSelect {
		return uint32(a.state.Select)
	}
	if offset != offsetWindow {
		return 0
	}
	switch a.state.Select {
	case registerID, registerArbitration:
		return uint32(a.state.ID) << idShift
	case registerVersion:
		return (Pins-1)<<16 | Version
	}
	if pin, shift, ok := a.selectedRoute(); ok {
		return uint32(a.state.Routes[pin] >> shift)
	}
	return 0
}

// Write sets the register at an offset from Address.
func (a *IOAPIC) Write(offset uint64, value uint32) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	pin, shift, isRoute := a.selectedRoute()
	switch {
	case offset == offsetSelect:
		a.state.Select = uint8(value)
	case offset == offsetWindow && a.state.Select == registerID:
		a.state.ID = uint8(value>>idShift) & idMask
	case offset == offsetWindow && isRoute:
		route := &a.state.Routes[pin]
		*route = (*route&^(0xffffffff<<shift) | uint64(value)<<shift) & routeWritable
		return a.deliver(pin)
	}
	return nil
}

// selectedRoute says which half of which route the window shows.
func (a *IOAPIC) selectedRoute() (pin, shift uint8, ok bool) {
	half := a.state.Select - registerRoutes
	return half / 2, half % 2 * 32, half < 2*Pins
}

// Save returns the state.
func (a *IOAPIC) Save() State {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.state
}

// Load takes a valid state.
func (a *IOAPIC) Load(state State) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.state = state
}
