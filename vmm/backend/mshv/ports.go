package mshv

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/mshv/internal/mmio"
)

// The fields of struct hv_x64_io_port_intercept_message.
func (m *message) port() uint16     { return le.Uint16(m[56:]) }
func (m *message) portSize() int    { return int(m[58] & 7) }
func (m *message) isString() bool   { return m[58]&(1<<3) != 0 }
func (m *message) isRepeated() bool { return m[58]&(1<<4) != 0 }
func (m *message) rax() uint64      { return le.Uint64(m[64:]) }

func (v *vp) portAccess(m *message, bus backend.Bus) error {
	size := m.portSize()
	if size != 1 && size != 2 && size != 4 || m.length() == 0 {
		return fmt.Errorf("the exit for port %#x has a size of %d and an instruction length of %d", m.port(), size, m.length())
	}
	if m.isString() {
		return v.stringAccess(m, bus)
	}
	var data [8]byte
	if m.access() == accessWrite {
		le.PutUint64(data[:], m.rax())
		if err := bus.WritePort(m.port(), data[:size]); err != nil {
			return err
		}
		return v.set(m.skip(m.length()))
	}
	if err := bus.ReadPort(m.port(), data[:size]); err != nil {
		return err
	}
	return v.set(assign(regRAX, mmio.Merge(m.rax(), le.Uint64(data[:]), size, 0)), m.skip(m.length()))
}

// stringOperand is where an INS or OUTS finds its memory.
type stringOperand struct {
	segment, pointer register
	// width is the address size in bytes.
	width int
}

const (
	regRCX = regRAX + register(backend.RCX)
	regRSI = regRAX + register(backend.RSI)
	regRDI = regRAX + register(backend.RDI)
	regDS  = regES + 3
	regFS  = regES + 4
)

// segmentPrefixes is in the order of the segment registers.
var segmentPrefixes = []byte{0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65}

func stringOperandOf(prefixes []byte, mode int, out bool) stringOperand {
	const addressSizePrefix = 0x67
	operand := stringOperand{segment: regES, pointer: regRDI, width: mode / 8}
	if slices.Contains(prefixes, addressSizePrefix) {
		operand.width = map[int]int{16: 4, 32: 2, 64: 4}[mode]
	}
	if out {
		operand.segment, operand.pointer = regDS, regRSI
		for _, prefix := range prefixes {
			if i := slices.Index(segmentPrefixes, prefix); i >= 0 {
				operand.segment = regES + register(i)
			}
		}
	}
	return operand
}

// stringAccess moves one element. While more remain, RIP stays and the VP exits again, so it can be
// stopped and saved between any two.
func (v *vp) stringAccess(m *message, bus backend.Bus) error {
	code, err := v.fetch(m)
	if err != nil {
		return err
	}
	if uint64(len(code)) < m.length() {
		return fmt.Errorf("the instruction at %#x is not in RAM", m.rip())
	}
	operand := stringOperandOf(code[:m.length()-1], m.mode(), m.access() == accessWrite)
	values, err := v.get(regRCX, operand.pointer, operand.segment, regRFLAGS)
	if err != nil {
		return err
	}
	count, pointer, base, flags := values[0][0], values[1][0], segmentOf(values[2]).Base, values[3][0]
	truncated := func(value uint64) uint64 { return mmio.Merge(0, value, operand.width, 0) }
	if m.isRepeated() && truncated(count) == 0 {
		return v.set(m.skip(m.length()))
	}
	linear := truncated(pointer)
	if m.mode() != 64 {
		linear = uint64(uint32(linear + base))
	} else if operand.segment >= regFS {
		linear += base
	}
	if err := v.moveElement(m, bus, linear); err != nil {
		return err
	}

	const directionFlag = 1 << 10
	stride := uint64(m.portSize())
	if flags&directionFlag != 0 {
		stride = -stride
	}
	updates := []assignment{assign(operand.pointer, mmio.Merge(pointer, pointer+stride, operand.width, 0))}
	if m.isRepeated() {
		updates = append(updates, assign(regRCX, mmio.Merge(count, count-1, operand.width, 0)))
	}
	if !m.isRepeated() || truncated(count) == 1 {
		updates = append(updates, m.skip(m.length()))
	}
	return v.set(updates...)
}

func (v *vp) moveElement(m *message, bus backend.Bus, linear uint64) error {
	how := useWrite
	if m.access() == accessWrite {
		how = useRead
	}
	pieces, err := v.translate(m, linear, m.portSize(), how)
	if err != nil {
		return err
	}
	data := slices.Concat(pieces...)
	if len(data) < m.portSize() {
		return fmt.Errorf("the buffer at %#x for port %#x is not mapped to RAM", linear, m.port())
	}
	if m.access() == accessWrite {
		return bus.WritePort(m.port(), data)
	}
	clear(data)
	if err := bus.ReadPort(m.port(), data); err != nil {
		return err
	}
	for _, piece := range pieces {
		data = data[copy(piece, data):]
	}
	return nil
}
