package bochs

import (
	"encoding/binary"
	"slices"
)

// The ROM is all the firmware that the lab has. It enters Linux at once, and holds the tables that Linux searches for.
const (
	romAddress = 0xf0000
	romSize    = 0x10000
)

var le = binary.LittleEndian

func u16(value uint64) []byte { return le.AppendUint16(nil, uint16(value)) }
func u32(value uint64) []byte { return le.AppendUint32(nil, uint32(value)) }
func u64(value uint64) []byte { return le.AppendUint64(nil, value) }

// rom is the ROM so far.
type rom []byte

// place appends parts at the next 16-byte boundary, and returns their address.
func (r *rom) place(parts ...[]byte) uint64 {
	*r = append(*r, make([]byte, -len(*r)&15)...)
	address := romAddress + uint64(len(*r))
	*r = append(*r, slices.Concat(parts...)...)
	return address
}

// firmware returns the ROM of a machine whose kernel has its 64-bit entry at entry.
func firmware(cpus int, entry uint64) []byte {
	var r rom
	r.placeACPI(cpus)
	r.placeSMBIOS()
	start := r.placeCode(entry)
	const resetVector = romSize - 16
	r = append(r, make([]byte, resetVector-len(r))...)
	r.place([]byte{0xea}, u16(start-romAddress), u16(romAddress>>4), make([]byte, 11)) // ljmp
	return r
}

// placeCode returns where real mode starts. From there it goes straight to long mode, as "64-bit Boot Protocol" in
// https://docs.kernel.org/arch/x86/boot.html asks.
func (r *rom) placeCode(entry uint64) uint64 {
	const codeSegment, dataSegment = 0x10, 0x18
	gdt := r.place(make([]byte, codeSegment), u64(0x00af9b000000ffff), u64(0x00cf93000000ffff))
	gdtr := r.place(u16(dataSegment+7), u32(gdt))
	longMode := r.place(
		[]byte{0xb8}, u32(dataSegment), // mov eax
		[]byte{0x8e, 0xd8, 0x8e, 0xc0, 0x8e, 0xd0}, // mov ds, es and ss, eax
		[]byte{0xbe}, u32(paramsAddress), // mov esi
		[]byte{0xb8}, u32(entry), // mov eax
		[]byte{0xff, 0xe0}, // jmp rax
	)
	const pae, efer, longModeEnable, pagingAndProtection = 1 << 5, 0xc0000080, 1 << 8, 0x80000011
	eax := func(value uint64) []byte { return append([]byte{0x66, 0xb8}, u32(value)...) }
	return r.place(
		[]byte{0x2e, 0x66, 0x0f, 0x01, 0x16}, u16(gdtr-romAddress), // lgdt cs:
		eax(pae), []byte{0x0f, 0x22, 0xe0}, // mov cr4, eax
		eax(pageTablesAddress), []byte{0x0f, 0x22, 0xd8}, // mov cr3, eax
		[]byte{0x66, 0xb9}, u32(efer), // mov ecx
		eax(longModeEnable), []byte{0x66, 0x31, 0xd2, 0x0f, 0x30}, // xor edx, edx; wrmsr
		eax(pagingAndProtection), []byte{0x0f, 0x22, 0xc0}, // mov cr0, eax
		[]byte{0x66, 0xea}, u32(longMode), u16(codeSegment), // ljmp
	)
}

// placeACPI adds a MADT alone. Linux takes the CPUs and the IOAPIC from it, and then goes on without ACPI. An MP table
// would be simpler, but cloud kernels cannot read one.
func (r *rom) placeACPI(cpus int) {
	const oem = "BOCHS "
	table := func(signature string, body []byte) []byte {
		const headerSize, checksumAt = 36, 9
		header := slices.Concat([]byte(signature), u32(uint64(headerSize+len(body))), []byte{1, 0}, []byte(oem))
		return checksummed(checksumAt, header, make([]byte, headerSize-len(header)), body)
	}
	const localAPIC, ioAPIC, override, hasPIC, enabled, edgeAndHigh = 0, 1, 2, 1, 1, 5
	madt := slices.Concat(u32(0xfee00000), u32(hasPIC))
	for id := range byte(cpus) {
		madt = slices.Concat(madt, []byte{localAPIC, 8, id, id}, u32(enabled))
	}
	madt = slices.Concat(madt,
		[]byte{ioAPIC, 12, byte(cpus), 0}, u32(0xfec00000), u32(0),
		[]byte{override, 10, 0, 0}, u32(2), u16(edgeAndHigh)) // The PIT's IRQ 0 is on pin 2.
	rsdt := r.place(table("RSDT", u32(r.place(table("APIC", madt)))))
	r.place(checksummed(8, []byte("RSD PTR \x00"+oem+"\x00"), u32(rsdt)))
}

// placeSMBIOS names the vendor as Bochs's own BIOS does. Package platform knows Bochs by it.
func (r *rom) placeSMBIOS() {
	const bios, biosSize, end = 0, 0x12, 127
	structures := slices.Concat(
		[]byte{bios, biosSize, 0, 0, 1}, make([]byte, biosSize-5), []byte("The Bochs Project\x00\x00"),
		[]byte{end, 4, 1, 0, 0, 0})
	r.place(checksummed(5, []byte("_SM3_\x00\x18\x03\x00\x00\x01\x00"), u32(uint64(len(structures))), u64(r.place(structures))))
}

// checksummed joins parts, and sets the byte at an offset so that all add up to zero.
func checksummed(at int, parts ...[]byte) []byte {
	data := slices.Concat(parts...)
	var sum byte
	for _, b := range data {
		sum += b
	}
	data[at] = -sum
	return data
}
