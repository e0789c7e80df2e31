// Package ring0 builds a guest that runs a few instructions in ring 0 and 64-bit mode, with no kernel.
package ring0

import (
	"encoding/binary"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

// The tables lie in the guest's memory below End. The caller has the rest.
const (
	// MaxVPs is the number of VPs that can each have a top page table of their own.
	MaxVPs = 4
	End    = 0xc000

	// GDTAddress and IDTAddress are those of the descriptor tables, and CodeSelector names the one segment there.
	GDTAddress   = 0xa000
	IDTAddress   = 0xb000
	CodeSelector = 0x08

	pageSize     = 0x1000
	topTables    = 0x1000
	pointerTable = topTables + MaxVPs*pageSize
	directories  = pointerTable + pageSize
	gibibytes    = 4
)

func put(memory []byte, address, value uint64) {
	binary.LittleEndian.PutUint64(memory[address:], value)
}

// WriteTables maps the first 4 GiB to themselves, and writes the GDT.
func WriteTables(memory []byte) {
	const presentWritable, largePage, longModeCode = 0x03, 0x80, 0x00af9b000000ffff
	for vp := range uint64(MaxVPs) {
		put(memory, topTables+vp*pageSize, pointerTable|presentWritable)
	}
	for i := range uint64(gibibytes) {
		put(memory, pointerTable+8*i, (directories+i*pageSize)|presentWritable)
	}
	for i := range uint64(gibibytes * 512) {
		put(memory, directories+8*i, i<<21|largePage|presentWritable)
	}
	put(memory, GDTAddress+CodeSelector, longModeCode)
}

// SetHandler writes the interrupt gate that leads a vector to the code at address, which is below 4 GiB.
func SetHandler(memory []byte, vector uint8, address uint64) {
	const interruptGate = 0x8e
	put(memory, IDTAddress+16*uint64(vector), address&0xffff|CodeSelector<<16|interruptGate<<40|address>>16<<48)
}

// Enter puts a VP at entry, with interrupts disabled and the tables in use.
func Enter(state *backend.Portable, vp int, entry, stackTop uint64) {
	const (
		cr0            = 1<<31 | 1<<5 | 1<<4 | 1 // PG, NE, ET and PE
		cr4            = 1<<9 | 1<<5             // OSFXSR and PAE
		efer           = 1<<10 | 1<<8            // LMA and LME
		flagsAlwaysSet = 1 << 1
	)
	data := backend.Segment{Selector: 0x10, Limit: 0xffffffff, Attributes: 0xc093}
	state.General = backend.General{RIP: entry, RFLAGS: flagsAlwaysSet}
	state.General.Registers[backend.RSP] = stackTop
	state.Segments = backend.Segments{
		CS: backend.Segment{Selector: CodeSelector, Limit: 0xffffffff, Attributes: 0xa09b},
		ES: data, SS: data, DS: data, FS: data, GS: data,
		TR:  backend.Segment{Selector: 0x20, Limit: 0x67, Attributes: 0x8b},
		GDT: backend.Table{Base: GDTAddress, Limit: 0x2f},
		IDT: backend.Table{Base: IDTAddress, Limit: 0xfff},
	}
	state.Control.CR0, state.Control.CR4, state.Control.EFER = cr0, cr4, efer
	state.Control.CR3 = topTables + uint64(vp)*pageSize
	state.Activity = backend.Running
}
