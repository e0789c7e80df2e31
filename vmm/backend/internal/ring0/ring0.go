// Package ring0 builds a guest that runs a few instructions in ring 0 and 64-bit mode, with no kernel.
package ring0

import (
	"encoding/binary"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/internal/boot"
)

// The tables lie in the guest's memory below End. The caller has the rest.
const (
	// MaxVPs is the number of VPs that can each have a top page table of their own.
	MaxVPs = 4
	End    = 0xc000

	pageSize   = 0x1000
	topTables  = 0x1000
	gdtAddress = 0xa000
	idtAddress = 0xb000
)

// WriteTables maps the first 4 GiB to themselves, and writes the GDT.
func WriteTables(memory []byte) {
	// The lower tables, which all VPs share, follow the last top table.
	const last = topTables + (MaxVPs-1)*pageSize
	boot.WritePageTables(memory, last)
	for top := topTables; top < last; top += pageSize {
		copy(memory[top:], memory[last:][:pageSize])
	}
	boot.WriteGDT(memory[gdtAddress:])
}

// SetHandler writes the interrupt gate that leads a vector to the code at address, which is below 4 GiB.
func SetHandler(memory []byte, vector uint8, address uint64) {
	const interruptGate = 0x8e
	gate := address&0xffff | boot.CodeSelector<<16 | interruptGate<<40 | address>>16<<48
	binary.LittleEndian.PutUint64(memory[idtAddress+16*int(vector):], gate)
}

// Enter puts a VP at entry, with interrupts disabled and the tables in use.
func Enter(state *backend.Portable, vp int, entry, stackTop uint64) {
	const cr4OSFXSR = 1 << 9
	boot.EnterLongMode(state, entry, stackTop, gdtAddress, topTables+uint64(vp)*pageSize)
	state.Control.CR4 |= cr4OSFXSR
	state.Segments.IDT = backend.Table{Base: idtAddress, Limit: 0xfff}
	state.Activity = backend.Running
}
