package backendtest

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/vmm/contract"
)

// Places in an XSAVE area.
const (
	xsavePresent   = 512
	xsaveCompacted = 520
	xsaveFixedSize = 576
)

// xsavePart is some bytes of one XSAVE component.
type xsavePart struct {
	name      string
	component uint32
	// offset is from the component's start, which for x87 and SSE is the area's.
	offset int
	data   []byte
}

// xsavePattern gives values that a processor keeps unchanged, for each known component in xcr0.
func xsavePattern(cpu contract.CPU, xcr0 uint64, vp int) []xsavePart {
	id := byte(vp + 1)
	fill := func(size, salt int) []byte {
		data := make([]byte, 0, size+8)
		for i := 0; len(data) < size; i++ {
			data = le.AppendUint64(data, pattern(vp, salt<<16|i))
		}
		return data[:size]
	}
	parts := []xsavePart{
		{"the x87 control word", 0, 0, []byte{0x7f, 0x03 | id<<2}},
		{"the x87 tags", 0, 4, []byte{0xff}},
		{"MXCSR", 1, 24, []byte{0x80 | id, 0x1f | id<<5}},
		{"the XMM registers", 1, 160, fill(256, 1)},
	}
	for i := range 8 {
		number := fill(10, 64+i)
		number[7], number[9] = number[7]|0x80, 0x40 // a normal number
		parts = append(parts, xsavePart{fmt.Sprintf("ST%d", i), 0, 32 + 16*i, number})
	}
	for component := uint32(2); component < 64; component++ {
		if xcr0>>component&1 == 0 {
			continue
		}
		var data []byte
		switch component {
		case 2, 3, 5, 6, 7, 18, 19: // plain registers of AVX, MPX, AVX-512, AMX and APX
			data = fill(int(xsaveLeaf(cpu, component).EAX), int(component))
		case 4: // MPX's directory, with MPX disabled
			data = []byte{0, id << 4, id, 0}
		case 9: // PKRU, leaving key 0 open
			data = []byte{0, id, 0x55, id}
		case 17: // palette 1, with eight tiles of 16 rows by 64 bytes, and the row to restart at
			data = make([]byte, 64)
			data[0], data[1] = 1, id
			for tile := range 8 {
				data[16+2*tile], data[48+tile] = 64, 16
			}
		default:
			continue
		}
		parts = append(parts, xsavePart{fmt.Sprintf("XSAVE component %d", component), component, 0, data})
	}
	return parts
}

func xsaveLeaf(cpu contract.CPU, component uint32) contract.Leaf {
	i := slices.IndexFunc(cpu.Leaves, func(l contract.Leaf) bool { return l.Function == 0xd && l.Index == component })
	if i < 0 {
		return contract.Leaf{}
	}
	return cpu.Leaves[i]
}

// locate returns a part's bytes in an area of either form.
func (m *machine) locate(area []byte, part xsavePart) []byte {
	m.t.Helper()
	m.GreaterOrEqual(len(area), xsaveFixedSize, "the XSAVE area has no header")
	start := 0
	if layout := le.Uint64(area[xsaveCompacted:]); part.component >= 2 && layout>>63 == 0 {
		start = int(xsaveLeaf(m.cpu, part.component).EBX)
	} else if part.component >= 2 {
		m.NotZero(layout>>part.component&1, "the compacted XSAVE area has no room for %s", part.name)
		start = m.compactedOffset(layout, part.component)
	}
	end := start + part.offset + len(part.data)
	m.LessOrEqual(end, len(area), "the XSAVE area has no room for %s", part.name)
	return area[start+part.offset : end]
}

func (m *machine) compactedOffset(layout uint64, component uint32) int {
	const aligned = 1 << 1
	offset := xsaveFixedSize
	for i := uint32(2); i <= component; i++ {
		if layout>>i&1 == 0 {
			continue
		}
		// The layout may have room for components that a profile hides.
		leaf := xsaveLeaf(m.host.CPU, i)
		if leaf.ECX&aligned != 0 {
			offset = (offset + 63) &^ 63
		}
		if i < component {
			offset += int(leaf.EAX)
		}
	}
	return offset
}

func (m *machine) writeXSAVE(area []byte, parts []xsavePart) {
	for _, part := range parts {
		copy(m.locate(area, part), part.data)
		le.PutUint64(area[xsavePresent:], le.Uint64(area[xsavePresent:])|1<<part.component)
	}
}

func (m *machine) requireXSAVE(area []byte, parts []xsavePart, who string) {
	m.t.Helper()
	for _, part := range parts {
		m.Equal(part.data, m.locate(area, part), "%s of %s", part.name, who)
		m.NotZero(le.Uint64(area[xsavePresent:])>>part.component&1, "%s of %s is marked as unused", part.name, who)
	}
}
