package boot

import (
	"github.com/clonecheck/clonecheck/vmm/internal/device/ioapic"
)

// MPTableAddress is where MPTable belongs: the start of the BIOS area that the guest searches.
const MPTableAddress = 0xf0000

// MPTable describes the VPs and the IOAPIC in the form of Intel's MultiProcessor Specification 1.4.
// Each ISA interrupt in irqs is wired to the IOAPIC pin of the same number.
func MPTable(vps int, irqs []uint8) []byte {
	const (
		revision                                    = 4
		pointerSize, headerSize                     = 16, 44
		processor, bus, ioAPIC, ioLine, localLine   = 0, 1, 2, 3, 4
		enabled, bootstrap                          = 1, 2
		localAPICVersion, vectored, nmi, everyLAPIC = 0x14, 0, 1, 0xff
	)
	var entries [][]byte
	for id := range vps {
		entry := make([]byte, 20)
		copy(entry, []byte{processor, byte(id), localAPICVersion, enabled})
		entries = append(entries, entry)
	}
	entries[0][3] |= bootstrap
	entries = append(entries,
		append([]byte{bus, 0}, "ISA   "...),
		le.AppendUint32([]byte{ioAPIC, 0, ioapic.Version, enabled}, ioapic.Address))
	for _, irq := range irqs {
		entries = append(entries, []byte{ioLine, vectored, 0, 0, 0, irq, 0, irq})
	}
	entries = append(entries, []byte{localLine, nmi, 0, 0, 0, 0, everyLAPIC, 1})

	table := make([]byte, headerSize)
	for _, entry := range entries {
		table = append(table, entry...)
	}
	copy(table, "PCMP")
	le.PutUint16(table[4:], uint16(len(table)))
	table[6] = revision
	copy(table[8:], "CLONECHK"+"PORTS       ")
	le.PutUint16(table[34:], uint16(len(entries)))
	le.PutUint32(table[36:], ioapic.LocalAPICAddress)
	table[7] = -sum(table)

	pointer := make([]byte, pointerSize)
	copy(pointer, "_MP_")
	le.PutUint32(pointer[4:], MPTableAddress+pointerSize)
	pointer[8], pointer[9] = 1, revision
	pointer[10] = -sum(pointer)
	return append(pointer, table...)
}

func sum(data []byte) (total byte) {
	for _, b := range data {
		total += b
	}
	return total
}
