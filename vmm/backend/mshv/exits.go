package mshv

import (
	"errors"
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/mshv/internal/mmio"
)

// Types of struct hv_message.
const (
	exitUnmappedMemory     = 0x80000000
	exitProtectedMemory    = 0x80000001
	exitInvalidRegister    = 0x80000020
	exitTripleFault        = 0x80000021
	exitUnsupportedFeature = 0x80000022
	exitPort               = 0x80010000
	exitEndOfInterrupt     = 0x80010004
	exitHalt               = 0x80010007
)

// message is the struct hv_message that MSHV_RUN_VP fills in.
type message [messageSize]byte

// The fields of struct hv_x64_intercept_message_header, which port and memory exits share.
func (m *message) length() uint64 { return uint64(m[20] & 0xf) }
func (m *message) access() byte   { return m[21] }
func (m *message) state() uint16  { return le.Uint16(m[22:]) }
func (m *message) rip() uint64    { return le.Uint64(m[40:]) }
func (m *message) cs() backend.Segment {
	return segmentOf(value{le.Uint64(m[24:]), le.Uint64(m[32:])})
}

const (
	accessWrite = 1

	stateLongMode        = 1 << 4
	stateDeliveringEvent = 1 << 6
)

// mode is the width of the code that was running.
func (m *message) mode() int {
	const long, big = 1 << 13, 1 << 14
	switch attributes := m.cs().Attributes; {
	case m.state()&stateLongMode != 0 && attributes&long != 0:
		return 64
	case attributes&big != 0:
		return 32
	}
	return 16
}

// skip moves the VP past the instruction, which the hypervisor leaves to the VMM.
func (m *message) skip(length uint64) assignment {
	next := m.rip() + length
	if m.mode() != 64 {
		next = uint64(uint32(next))
	}
	return assign(regRIP, next)
}

// handle finishes an exit. Nothing of it is pending in the driver afterwards.
func (v *vp) handle(m *message, bus backend.Bus) error {
	switch kind := le.Uint32(m[:]); kind {
	case exitPort:
		return v.portAccess(m, bus)
	case exitUnmappedMemory, exitProtectedMemory:
		return v.memoryAccess(m, bus)
	case exitEndOfInterrupt:
		return nil
	case exitTripleFault:
		return fmt.Errorf("%w: triple fault", backend.ErrShutdown)
	case exitHalt:
		return errors.New("the hypervisor reported a HLT, though a VP with a local APIC should wait inside it")
	case exitInvalidRegister:
		return errors.New("the hypervisor cannot run the VP: its registers are inconsistent")
	case exitUnsupportedFeature:
		return fmt.Errorf("the guest used feature %#x, which the hypervisor does not support", le.Uint32(m[20:]))
	default:
		return fmt.Errorf("unexpected exit of type %#x: % x", kind, m[16:96])
	}
}

func (v *vp) memoryAccess(m *message, bus backend.Bus) error {
	address := le.Uint64(m[72:])
	if v.partition.ram(address) != nil {
		// A driver that maps RAM on demand passes on the faults that it cannot resolve.
		return fmt.Errorf("the driver could not supply the guest's RAM at %#x: check the host's free memory, and dmesg", address)
	}
	outsideRAM := func(err error) error {
		return fmt.Errorf("access to %#x, outside RAM, at %#x: %w", address, m.rip(), err)
	}
	instruction, err := v.instruction(m)
	if err != nil {
		return outsideRAM(err)
	}
	var state vpState
	if err := v.read(slices.Concat(state.generalRegisters(), state.segmentRegisters())); err != nil {
		return err
	}
	// On Intel the hypervisor names only the page, and its virtual address is not always valid.
	offset := instruction.Address(state.General, state.Segments) % pageSize
	if address = address&^(pageSize-1) | offset; offset+uint64(instruction.Size) > pageSize {
		return outsideRAM(errors.New("it crosses a page boundary"))
	}
	name, operand := regRAX+register(instruction.Register), state.General.Registers[instruction.Register]
	// The header's length is not known to be valid for memory exits.
	next := m.skip(uint64(instruction.Length))
	var data [8]byte
	if instruction.Store {
		le.PutUint64(data[:], instruction.Stored(operand))
		if err := bus.WriteMemory(address, data[:instruction.Size]); err != nil {
			return err
		}
		return v.set(next)
	}
	if err := bus.ReadMemory(address, data[:instruction.Size]); err != nil {
		return err
	}
	return v.set(assign(name, instruction.Loaded(operand, le.Uint64(data[:]))), next)
}

// instruction decodes what caused a memory exit, and checks that it accounts for the exit.
func (v *vp) instruction(m *message) (mmio.Instruction, error) {
	if m.access() > accessWrite || m.state()&stateDeliveringEvent != 0 {
		return mmio.Instruction{}, errors.New("the guest fetched code, or an interrupt's gate or stack, from there")
	}
	instruction, err := mmio.Decode(m[80:80+min(int(m[60]), mmio.MaxLength)], m.mode())
	if err != nil && m[60] < mmio.MaxLength {
		// The message may hold only part of it, or none.
		var code []byte
		if code, err = v.fetch(m); err == nil {
			instruction, err = mmio.Decode(code, m.mode())
		}
	}
	switch {
	case err != nil:
		return mmio.Instruction{}, err
	case instruction.Store != (m.access() == accessWrite):
		return mmio.Instruction{}, errors.New("the instruction moves data the other way")
	}
	return instruction, nil
}

// fetch reads as much of the longest instruction at RIP as is mapped.
func (v *vp) fetch(m *message) ([]byte, error) {
	linear := m.rip()
	if m.mode() != 64 {
		linear = uint64(uint32(linear + m.cs().Base))
	}
	pieces, err := v.translate(m, linear, mmio.MaxLength, useExecute)
	return slices.Concat(pieces...), err
}
