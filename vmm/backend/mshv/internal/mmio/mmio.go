// Package mmio works out a device access from the instruction that made it. The Microsoft hypervisor
// reports the page, but neither the size nor the data, and not always the offset.
package mmio

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

// MaxLength is the length of the longest instruction.
const MaxLength = 15

// Instruction is a move between memory and a general register or an immediate.
type Instruction struct {
	Length int
	// Size is the number of bytes of memory that it touches.
	Size  int
	Store bool
	// Register is the other operand. It is RAX, and unused, for an immediate.
	Register backend.Register

	// width is the register operand's size in bytes, and shift is 8 for AH, CH, DH and BH.
	width, shift int
	signed       bool
	immediate    *uint64
	memory       x86asm.Mem
	long         bool
}

// Decode reads the instruction at the start of code, for a code segment of 16, 32 or 64 bits.
func Decode(code []byte, mode int) (Instruction, error) {
	decoded, err := decodeAny(code, mode)
	if err != nil {
		return Instruction{}, fmt.Errorf("cannot decode the instruction [% x]: %w", code, err)
	}
	i := Instruction{Length: decoded.Len, Size: decoded.MemBytes, long: mode == 64}
	memory, other := decoded.Args[1], decoded.Args[0]
	if _, i.Store = other.(x86asm.Mem); i.Store {
		memory, other = other, memory
	}
	var known bool
	i.memory, known = memory.(x86asm.Mem)
	switch decoded.Op {
	case x86asm.MOV, x86asm.MOVZX:
	case x86asm.MOVSX, x86asm.MOVSXD:
		i.signed = true
	default:
		known = false
	}
	switch operand := other.(type) {
	case x86asm.Imm:
		i.immediate = new(uint64(operand))
	case x86asm.Reg:
		known = known && i.setRegister(operand)
	default:
		known = false
	}
	if decoded.Op == x86asm.MOVSXD {
		// With a 16-bit destination, vendors disagree on how much it reads.
		known = known && i.width >= 4
	}
	if !known {
		return Instruction{}, fmt.Errorf("%v [% x] is not a plain move, which is all that a device supports", decoded, code[:decoded.Len])
	}
	return i, nil
}

func decodeAny(code []byte, mode int) (decoded x86asm.Inst, err error) {
	// The bytes are the guest's, and x86asm indexes past the end of some truncated encodings.
	defer func() {
		if recover() != nil {
			err = x86asm.ErrTruncated
		}
	}()
	decoded, err = x86asm.Decode(code, mode)
	if err == nil && decoded.Op == 0 {
		// x86asm passes the first byte of a broken instruction off as a lone prefix.
		err = errors.New("truncated or unknown instruction")
	}
	return decoded, err
}

func (i *Instruction) setRegister(r x86asm.Reg) bool {
	var first x86asm.Reg
	switch {
	case r >= x86asm.AL && r <= x86asm.BL:
		first, i.width = x86asm.AL, 1
	case r >= x86asm.AH && r <= x86asm.BH:
		first, i.width, i.shift = x86asm.AH, 1, 8
	case r >= x86asm.SPB && r <= x86asm.R15B:
		first, i.width = x86asm.SPB-x86asm.Reg(backend.RSP), 1
	case r >= x86asm.AX && r <= x86asm.R15W:
		first, i.width = x86asm.AX, 2
	case r >= x86asm.EAX && r <= x86asm.R15L:
		first, i.width = x86asm.EAX, 4
	case r >= x86asm.RAX && r <= x86asm.R15:
		first, i.width = x86asm.RAX, 8
	default:
		return false
	}
	i.Register = backend.Register(r - first)
	return true
}

// Address returns the linear address of the memory operand, given the VP's state before the instruction. Only its
// low 16 bits are meaningful, since it does not wrap as a short address does.
func (i Instruction) Address(general backend.General, segments backend.Segments) uint64 {
	value := func(r x86asm.Reg) uint64 {
		var operand Instruction
		switch {
		case r == x86asm.RIP || r == x86asm.EIP:
			return general.RIP + uint64(i.Length)
		case operand.setRegister(r):
			return general.Registers[operand.Register]
		}
		return 0
	}
	m := i.memory
	segment := m.Segment
	if segment == 0 && slices.Contains([]x86asm.Reg{x86asm.BP, x86asm.EBP, x86asm.ESP}, m.Base) {
		segment = x86asm.SS
	}
	var base uint64
	if !i.long || segment == x86asm.FS || segment == x86asm.GS {
		base = []backend.Segment{segments.ES, segments.CS, segments.SS, segments.DS, segments.FS, segments.GS}[cmp.Or(segment, x86asm.DS)-x86asm.ES].Base
	}
	return base + value(m.Base) + value(m.Index)*uint64(m.Scale) + uint64(m.Disp)
}

// Stored returns the data of a store, in the low Size bytes, given the value of Register.
func (i Instruction) Stored(register uint64) uint64 {
	if i.immediate != nil {
		return *i.immediate & mask(i.Size)
	}
	return register >> i.shift & mask(i.Size)
}

// Loaded returns the value of Register after a load of data.
func (i Instruction) Loaded(register, data uint64) uint64 {
	if spare := 64 - 8*i.Size; i.signed {
		data = uint64(int64(data<<spare) >> spare)
	}
	return Merge(register, data, i.width, i.shift)
}

// Merge writes width bytes of a register, shift bits up. Writing four clears the upper half.
func Merge(register, data uint64, width, shift int) uint64 {
	if width >= 4 {
		register = 0
	}
	return register&^(mask(width)<<shift) | data&mask(width)<<shift
}

func mask(bytes int) uint64 { return ^uint64(0) >> (64 - 8*bytes) }
