package boot

import (
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

// The boot protocol fixes the code and data selectors. The TSS is never used, but VMX wants one.
var (
	codeSegment = backend.Segment{Selector: 0x10, Limit: 0xffffffff, Attributes: 0xa09b}
	dataSegment = backend.Segment{Selector: 0x18, Limit: 0xffffffff, Attributes: 0xc093}
	taskSegment = backend.Segment{Selector: 0x20, Limit: 0x67, Attributes: 0x008b}
)

// gdtSize allows for the TSS descriptor's two slots.
const gdtSize = 0x30

func writeGDT(ram []byte) {
	const pageGranular = 1 << 15
	for _, s := range []backend.Segment{codeSegment, dataSegment, taskSegment} {
		limit := uint64(s.Limit)
		if s.Attributes&pageGranular != 0 {
			limit >>= 12
		}
		le.PutUint64(ram[gdtAddress+int(s.Selector):], limit&0xffff|uint64(s.Attributes)<<40|limit>>16<<48)
	}
}

// writePageTables maps the first 4 GiB to themselves, in pages of 2 MiB.
func writePageTables(ram []byte) {
	const (
		presentWritable = 0x03
		large           = 0x80
		gibibytes       = 4
		pointers        = pageTablesAddress + guestmem.PageSize
		directories     = pointers + guestmem.PageSize
	)
	le.PutUint64(ram[pageTablesAddress:], pointers|presentWritable)
	for i := range uint64(gibibytes) {
		le.PutUint64(ram[pointers+8*i:], (directories+i*guestmem.PageSize)|presentWritable)
	}
	for i := range uint64(gibibytes * 512) {
		le.PutUint64(ram[directories+8*i:], i<<21|large|presentWritable)
	}
}

func enterLongMode(state *backend.Portable, entry uint64) {
	const (
		cr0PE, cr0ET, cr0NE, cr0PG = 1 << 0, 1 << 4, 1 << 5, 1 << 31
		cr4PAE                     = 1 << 5
		eferLME, eferLMA           = 1 << 8, 1 << 10
		flagsAlwaysSet             = 1 << 1
	)
	state.General = backend.General{RIP: entry, RFLAGS: flagsAlwaysSet}
	state.General.Registers[backend.RSP] = stackTop
	state.General.Registers[backend.RSI] = paramsAddress
	state.Segments = backend.Segments{
		CS: codeSegment, TR: taskSegment,
		DS: dataSegment, ES: dataSegment, SS: dataSegment, FS: dataSegment, GS: dataSegment,
		GDT: backend.Table{Base: gdtAddress, Limit: gdtSize - 1},
	}
	state.Control.CR0 = cr0PE | cr0ET | cr0NE | cr0PG
	state.Control.CR3 = pageTablesAddress
	state.Control.CR4 = cr4PAE
	state.Control.EFER = eferLME | eferLMA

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
