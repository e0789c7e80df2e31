package probe

import (
	"encoding/binary"
	"slices"
)

// spareAddress is the page of the spare VP's program. Linux never uses the first 64 KiB, and lets /dev/mem
// map them even under CONFIG_STRICT_DEVMEM.
const spareAddress = 0x8000

// Offsets in that page. The code, data and stack segments all start at the page.
const (
	spareMain     = 0x040
	spareHandler  = 0x200
	spareGDT      = 0x600
	spareIDT      = 0x680
	spareLDT      = 0x6a0
	spareGDTR     = 0x6b0
	spareIDTR     = 0x6b8
	spareHalts    = 0x700
	spareNMIs     = 0x704
	spareHold     = 0x708
	spareWakes    = 0x70c
	spareScratch  = 0x710
	spareMarks    = 0x720 // a word for each of ES, FS and GS, whose segments start there
	spareReadings = 0x740
	spareTSS      = 0x800
	spareSize     = 0x1000
)

// Selectors in the program's GDT.
const (
	selectorCS = 8 * (iota + 1)
	selectorDS
	selectorSS
	selectorES
	selectorFS
	selectorGS
	selectorLDT
	selectorTSS
	gdtSize
)

const (
	idtSize = 3 * 8 // up to the NMI's gate
	// segmentMark, plus the selector, is the word at the start of ES, FS and GS.
	segmentMark = 0x5e9ba500
	// ldtMark is the limit of the LDT's one segment.
	ldtMark = 0xa5a5
	// heldFlags is ID, AC and DF, which no instruction of the program changes.
	heldFlags = 1<<21 | 1<<18 | 1<<10
)

// spareRegister is state that the program holds. load moves EAX to it, and read moves it to EAX. State that
// is loaded along with another register has no load.
type spareRegister struct {
	name       string
	pattern    uint32
	load, read []byte
}

// spareRegisters is in the order of loading. No pattern is its register's value after a reset or an INIT.
var spareRegisters = []spareRegister{
	{"DS", selectorDS, code(0x8e, 0xd8), code(0x8c, 0xd8)},
	{"SS", selectorSS, code(0x8e, 0xd0), code(0x8c, 0xd0)},
	{"ES", selectorES, code(0x8e, 0xc0), code(0x8c, 0xc0)},
	{"FS", selectorFS, code(0x8e, 0xe0), code(0x8c, 0xe0)},
	{"GS", selectorGS, code(0x8e, 0xe8), code(0x8c, 0xe8)},
	{"the word at ES's base", segmentMark + selectorES, nil, with32(0, 0x26, 0xa1)}, // mov eax, es:[0]
	{"the word at FS's base", segmentMark + selectorFS, nil, with32(0, 0x64, 0xa1)},
	{"the word at GS's base", segmentMark + selectorGS, nil, with32(0, 0x65, 0xa1)},
	{"LDTR", selectorLDT, code(0x0f, 0x00, 0xd0), code(0x0f, 0x00, 0xc0)},                                     // lldt ax; sldt eax
	{"the limit at the LDT's base", ldtMark, nil, append(with32(4, 0xb8), 0x0f, 0x03, 0xc0)},                  // mov eax, 4; lsl eax, eax
	{"TR", selectorTSS, code(0x0f, 0x00, 0xd8), code(0x0f, 0x00, 0xc8)},                                       // ltr ax; str eax
	{"GDTR", (spareAddress+spareGDT)<<16 | (gdtSize - 1), nil, readTable(0x05)},                               // sgdt
	{"IDTR", (spareAddress+spareIDT)<<16 | (idtSize - 1), nil, readTable(0x0d)},                               // sidt
	{"EFLAGS", heldFlags, code(0x50, 0x9d), append(code(0x8b, 0x44, 0x24, 0x08), with32(heldFlags, 0x25)...)}, // push eax; popf, and from the NMI's frame
	{"CR2", 0xc2c2c2c2, code(0x0f, 0x22, 0xd0), code(0x0f, 0x20, 0xd0)},
	{"CR3", 0x0c3c3000, code(0x0f, 0x22, 0xd8), code(0x0f, 0x20, 0xd8)}, // Paging is off.
	{"DR6", 0xffff0ff5, code(0x0f, 0x23, 0xf0), code(0x0f, 0x21, 0xf0)},
	{"ECX", 0x5eec1111, code(0x89, 0xc1), code(0x89, 0xc8)},
	{"EDX", 0x5eed2222, code(0x89, 0xc2), code(0x89, 0xd0)},
	{"ESI", 0x5e516666, code(0x89, 0xc6), code(0x89, 0xf0)},
	{"EDI", 0x5ed17777, code(0x89, 0xc7), code(0x89, 0xf8)},
}

func code(bytes ...byte) []byte { return bytes }

// with16 and with32 are an instruction that ends in an address or a constant.
func with16(operand uint16, opcode ...byte) []byte {
	return binary.LittleEndian.AppendUint16(opcode, operand)
}

func with32(operand uint32, opcode ...byte) []byte {
	return binary.LittleEndian.AppendUint32(opcode, operand)
}

// readTable leaves a descriptor table's limit, and the low half of its base, in EAX.
func readTable(modRM byte) []byte {
	return append(with32(spareScratch, 0x0f, 0x01, modRM), with32(spareScratch, 0xa1)...)
}

// looping ends body with a short jump back to its start.
func looping(jump byte, body ...[]byte) []byte {
	all := slices.Concat(body...)
	return append(all, jump, byte(-len(all)-2))
}

// descriptor is a present 32-bit segment of ring 0 within the page. See "Segment Descriptors" in volume 3 of the SDM.
func descriptor(offset, limit, kind uint64) []byte {
	const present, codeOrData, wide = 1 << 47, 0x10, 1 << 54
	value := limit | (spareAddress+offset)<<16 | kind<<40 | present
	if kind&codeOrData != 0 {
		value |= wide
	}
	return littleEndian(value)
}

// spareProgram returns the page. The VP enters protected mode, loads its patterns and halts with interrupts
// off. Its NMI handler reads the registers, and leaves once the hold word is zero. It returns to before the
// HLT, so nothing but a wake without an NMI reaches the instruction after it.
func spareProgram() []byte {
	const jmp, jne = 0xeb, 0x75
	const codeKind, dataKind, ldtKind, tssKind, interruptGate = 0x1b, 0x13, 0x02, 0x09, 0x8e
	increment := func(offset uint32) []byte { return with32(offset, 0xff, 0x05) }

	main := with32(spareSize, 0xbc) // mov esp
	var handler []byte
	for i, register := range spareRegisters {
		if register.load != nil {
			main = slices.Concat(main, with32(register.pattern, 0xb8), register.load) // mov eax, pattern
		}
		handler = slices.Concat(handler, register.read, with32(uint32(spareReadings+4*i), 0xa3)) // mov [reading], eax
	}
	page := make([]byte, spareSize)
	for offset, part := range map[int][]byte{
		0: slices.Concat( // in real mode
			with16(spareGDTR, 0x2e, 0x0f, 0x01, 0x16), // lgdt cs:[GDTR]
			with16(spareIDTR, 0x2e, 0x0f, 0x01, 0x1e), // lidt cs:[IDTR]
			with32(0x11, 0x66, 0xb8),                  // mov eax, protection and caches on
			code(0x0f, 0x22, 0xc0),                    // mov cr0, eax
			with32(selectorCS<<16|spareMain, 0xea),    // jmp far main
		),
		spareMain: append(main, looping(jmp, increment(spareHalts), code(0xf4), increment(spareWakes))...), // hlt
		spareHandler: slices.Concat(handler, increment(spareNMIs),
			looping(jne, code(0xf3, 0x90), with32(spareHold, 0x83, 0x3d), code(0)), // pause; cmp [hold], 0
			with32(uint32(spareMain+len(main)), 0xc7, 0x04, 0x24),                  // mov [esp], the start of the halt loop
			code(0xcf), // iret
		),
		spareGDT + selectorCS:  descriptor(0, spareSize-1, codeKind),
		spareGDT + selectorDS:  descriptor(0, spareSize-1, dataKind),
		spareGDT + selectorSS:  descriptor(0, spareSize-1, dataKind),
		spareGDT + selectorES:  descriptor(spareMarks, 3, dataKind),
		spareGDT + selectorFS:  descriptor(spareMarks+4, 3, dataKind),
		spareGDT + selectorGS:  descriptor(spareMarks+8, 3, dataKind),
		spareGDT + selectorLDT: descriptor(spareLDT, 7, ldtKind),
		spareGDT + selectorTSS: descriptor(spareTSS, 0x67, tssKind),
		spareLDT:               descriptor(0, ldtMark, dataKind),
		spareIDT + 2*8:         littleEndian(spareHandler | selectorCS<<16 | interruptGate<<40),
		spareGDTR:              littleEndian((spareAddress+spareGDT)<<16 | (gdtSize - 1)),
		spareIDTR:              littleEndian((spareAddress+spareIDT)<<16 | (idtSize - 1)),
		spareMarks:             with32(segmentMark + selectorES),
		spareMarks + 4:         with32(segmentMark + selectorFS),
		spareMarks + 8:         with32(segmentMark + selectorGS),
	} {
		copy(page[offset:], part)
	}
	return page
}
