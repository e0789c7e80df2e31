package acpi

import (
	"math"
	"slices"
)

// The AML encoding is in chapter 20 of the ACPI specification, and resource descriptors in section 6.4.
// Every name here is one segment of four characters, or a path from the root made by rooted.

// sized puts the length of body between it and its opcode. The length counts its own bytes.
func sized(opcode []byte, body ...[]byte) []byte {
	content := slices.Concat(body...)
	if length := len(content) + 1; length < 1<<6 {
		return slices.Concat(opcode, []byte{byte(length)}, content)
	}
	extra := 1
	for len(content)+1+extra >= 1<<(4+8*extra) {
		extra++
	}
	length := len(content) + 1 + extra
	lead := byte(extra<<6 | length&0xf)
	return slices.Concat(opcode, []byte{lead}, le.AppendUint32(nil, uint32(length>>4))[:extra], content)
}

func integer(value uint32) []byte {
	switch {
	case value <= 1:
		return []byte{byte(value)}
	case value <= math.MaxUint8:
		return []byte{0x0a, byte(value)}
	default:
		return le.AppendUint32([]byte{0x0c}, value)
	}
}

func text(s string) []byte { return []byte("\x0d" + s + "\x00") }

func rooted(parent, child string) string { return "\\\x2e" + parent + child }

func name(id string, value []byte) []byte { return append([]byte("\x08"+id), value...) }

func list(elements ...[]byte) []byte {
	return sized([]byte{0x12}, []byte{byte(len(elements))}, slices.Concat(elements...))
}

func scope(id string, terms ...[]byte) []byte {
	return sized([]byte{0x10}, []byte(id), slices.Concat(terms...))
}

func device(id string, terms ...[]byte) []byte {
	return sized([]byte{0x5b, 0x82}, []byte(id), slices.Concat(terms...))
}

func method(id string, arguments byte, terms ...[]byte) []byte {
	return sized([]byte{0x14}, []byte(id), []byte{arguments}, slices.Concat(terms...))
}

func notify(path string, value uint32) []byte { return append([]byte("\x86"+path), integer(value)...) }

func resources(descriptors ...[]byte) []byte {
	template := append(slices.Concat(descriptors...), 0x79, 0)
	return sized([]byte{0x11}, integer(uint32(len(template))), template)
}

func portRange(first uint16, count byte) []byte {
	const decodes16Bits, alignment = 1, 1
	return append(le.AppendUint16(le.AppendUint16([]byte{0x47, decodes16Bits}, first), first), alignment, count)
}

func memoryRange(address, size uint32) []byte {
	const writable = 1
	return le.AppendUint32(le.AppendUint32([]byte{0x86, 9, 0, writable}, address), size)
}

// interrupt is exclusive, edge-triggered and active high.
func interrupt(pin uint8) []byte {
	const consumer, edge = 1, 2
	return le.AppendUint32([]byte{0x89, 6, 0, consumer | edge, 1}, uint32(pin))
}
