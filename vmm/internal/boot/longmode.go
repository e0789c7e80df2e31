package boot

import (
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

// CodeSelector names the 64-bit code segment.
const CodeSelector = 0x10

// The boot protocol fixes the code and data selectors. The TSS is never used, but VMX wants one.
var (
	codeSegment = backend.Segment{Selector: CodeSelector, Limit: 0xffffffff, Attributes: 0xa09b}
	dataSegment = backend.Segment{Selector: 0x18, Limit: 0xffffffff, Attributes: 0xc093}
	taskSegment = backend.Segment{Selector: 0x20, Limit: 0x67, Attributes: 0x008b}
)

// gdtSize allows for the TSS descriptor's two slots.
const gdtSize = 0x30

// WriteGDT writes the descriptors of the segments that EnterLongMode loads.
func WriteGDT(gdt []byte) {
	const pageGranular = 1 << 15
	for _, s := range []backend.Segment{codeSegment, dataSegment, taskSegment} {
		limit := uint64(s.Limit)
		if s.Attributes&pageGranular != 0 {
			limit >>= 12
		}
		le.PutUint64(gdt[s.Selector:], limit&0xffff|uint64(s.Attributes)<<40|limit>>16<<48)
	}
}

// WritePageTables maps the first 4 GiB to themselves, in pages of 2 MiB. The tables take six pages from top.
func WritePageTables(ram []byte, top uint64) {
	const (
		presentWritable = 0x03
		large           = 0x80
		gibibytes       = 4
	)
	pointers, directories := top+guestmem.PageSize, top+2*guestmem.PageSize
	le.PutUint64(ram[top:], pointers|presentWritable)
	for i := range uint64(gibibytes) {
		le.PutUint64(ram[pointers+8*i:], (directories+i*guestmem.PageSize)|presentWritable)
	}
	for i := range uint64(gibibytes * 512) {
		le.PutUint64(ram[directories+8*i:], i<<21|large|presentWritable)
	}
}

// EnterLongMode puts a VP at entry in ring 0, with interrupts disabled, the GDT at gdt and the page tables at top.
func EnterLongMode(state *backend.Portable, entry, stack, gdt, top uint64) {
	const (
		cr0PE, cr0ET, cr0NE, cr0PG = 1 << 0, 1 << 4, 1 << 5, 1 << 31
		cr4PAE                     = 1 << 5
		eferLME, eferLMA           = 1 << 8, 1 << 10
		flagsAlwaysSet             = 1 << 1
	)
	state.General = backend.General{RIP: entry, RFLAGS: flagsAlwaysSet}
	state.General.Registers[backend.RSP] = stack
	state.Segments = backend.Segments{
		CS: codeSegment, TR: taskSegment,
		DS: dataSegment, ES: dataSegment, SS: dataSegment, FS: dataSegment, GS: dataSegment,
		GDT: backend.Table{Base: gdt, Limit: gdtSize - 1},
	}
	state.Control.CR0 = cr0PE | cr0ET | cr0NE | cr0PG
	state.Control.CR3 = top
	state.Control.CR4 = cr4PAE
	state.Control.EFER = eferLME | eferLMA
}

func enterLinux(state *backend.Portable, entry uint64) {
	EnterLongMode(state, entry, stackTop, gdtAddress, pageTablesAddress)
	state.General.Registers[backend.RSI] = paramsAddress

	// Firmware would have done this. Linux otherwise takes RAM for uncached and shuns REP MOVS.
	const (
		msrMiscEnable, fastStrings   = 0x1a0, 1
		msrMTRRDefault, allWriteBack = 0x2ff, 0x806
	)
	for i := range state.MSRs {
		switch msr := &state.MSRs[i]; msr.Index {
		case msrMiscEnable:
			msr.Value |= fastStrings
		case msrMTRRDefault:
			msr.Value = allWriteBack
		}
	}
}
