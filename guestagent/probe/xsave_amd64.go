package probe

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/x86"
)

// XSAVE components, by their bit in XCR0. See "Managing State Using the XSAVE Feature Set" in volume 1 of the SDM.
const (
	x87Bit        = 0
	sseBit        = 1
	boundsCtrlBit = 4
	pkruBit       = 9
	tileConfigBit = 17
	tileDataBit   = 18
)

var componentNames = map[int]string{
	x87Bit: "x87", sseBit: "SSE", 2: "AVX", 3: "MPX bounds", boundsCtrlBit: "MPX control", 5: "AVX-512 masks",
	6: "AVX-512 upper halves", 7: "AVX-512 upper registers", pkruBit: "PKRU", tileConfigBit: "AMX configuration",
	tileDataBit: "AMX tiles", 19: "APX",
}

// component is where one part of the state lies in an XSAVE area of the standard form.
type component struct {
	bit   int
	spans [][2]int // offset and length
}

func (c component) name() string {
	return cmp.Or(componentNames[c.bit], fmt.Sprintf("XSAVE component %d", c.bit))
}

func (c component) extract(area []byte) (bytes []byte) {
	for _, span := range c.spans {
		bytes = append(bytes, area[span[0]:span[0]+span[1]]...)
	}
	return bytes
}

// xsaveLayout is the components that the guest has enabled.
type xsaveLayout struct {
	mask       uint64
	size       int
	components []component
}

func readXSAVELayout() (*xsaveLayout, error) {
	const osxsave = 1 << 27 // in CPUID.01H:ECX
	if _, _, ecx, _ := x86.CPUID(1, 0); ecx&osxsave == 0 {
		return nil, errors.New("the guest has no XSAVE")
	}
	layout := &xsaveLayout{mask: x86.XCR0(), size: 576} // the legacy region and the XSAVE header
	if layout.mask&(1<<tileDataBit) != 0 {
		const requestPermission = 0x1023 // ARCH_REQ_XCOMP_PERM; see https://docs.kernel.org/arch/x86/xstate.html
		if _, _, errno := unix.Syscall(unix.SYS_ARCH_PRCTL, requestPermission, tileDataBit, 0); errno != 0 {
			return nil, fmt.Errorf("asking to use AMX: %w", errno)
		}
	}
	// FCW, FSW, the tag word and ST0-ST7. FOP, FIP and FDP are left out: many processors do not store them.
	x87 := component{bit: x87Bit, spans: [][2]int{{0, 5}}}
	for register := range 8 {
		x87.spans = append(x87.spans, [2]int{32 + 16*register, 10})
	}
	layout.components = []component{x87, {bit: sseBit, spans: [][2]int{{24, 4}, {160, 256}}}} // MXCSR, XMM0-XMM15
	for bit := 2; bit < 63; bit++ {
		if layout.mask&(1<<bit) == 0 {
			continue
		}
		size, offset, _, _ := x86.CPUID(0xd, uint32(bit))
		layout.size = max(layout.size, int(offset+size))
		if defined, short := map[int]uint32{pkruBit: 4, boundsCtrlBit: 16}[bit]; short {
			size = defined
		}
		layout.components = append(layout.components, component{bit: bit, spans: [][2]int{{int(offset), int(size)}}})
	}
	return layout, nil
}

// fill writes a pattern that differs from the reset state and from other VPs', and that XRSTOR accepts.
func (l *xsaveLayout) fill(area []byte, vp int, random *rand.Rand) {
	for _, c := range l.components {
		for _, span := range c.spans {
			for i := range span[1] {
				area[span[0]+i] = byte(1 + random.IntN(255))
			}
		}
		first := area[c.spans[0][0]:][:c.spans[0][1]]
		rounding := uint32(1 + vp%3)
		switch c.bit {
		case x87Bit:
			// FCW, FSW and the tag word: exceptions masked, double precision, no status, every register in use.
			binary.LittleEndian.PutUint32(first, 0x027f|rounding<<10)
			first[4] = 0xff
		case sseBit:
			binary.LittleEndian.PutUint32(first, 0x9f80|rounding<<13) // MXCSR: flush to zero, exceptions masked
		case pkruBit:
			first[0] &^= 3 // Key 0 guards all of this process's memory.
		case boundsCtrlBit:
			// BNDCFGU: a bound directory's address, with checking left off.
			binary.LittleEndian.PutUint64(first, uint64(random.Uint32())<<12)
		case tileConfigBit:
			// TILECFG: palette 1, and eight tiles of 16 rows of 64 bytes.
			clear(first)
			first[0] = 1
			for tile := range 8 {
				first[16+2*tile], first[48+tile] = 64, 16
			}
		}
	}
	const stateBitmapOffset = 512 // XSTATE_BV
	binary.LittleEndian.PutUint64(area[stateBitmapOffset:], l.mask)
}
