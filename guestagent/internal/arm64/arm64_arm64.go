// Package arm64 has the instructions that Go cannot express. See the Arm Architecture Reference Manual:
// https://developer.arm.com/documentation/ddi0487/latest.
package arm64

// Counter reads CNTVCT_EL0, after the instructions before it.
func Counter() uint64

// Load32 reads a device's register with an instruction that a hypervisor can emulate.
//
//go:noescape
func Load32(register *byte) uint32

// Store32 writes one.
//
//go:noescape
func Store32(register *byte, value uint32)

// Load8 is Load32 for a byte.
//
//go:noescape
func Load8(register *byte) uint32

// Store8 is Store32 for a byte.
//
//go:noescape
func Store8(register *byte, value uint32)

// Targets is the number of instructions and of words that Touch has.
const Targets = 8

// Touch executes each instruction from code on, and writes each word from data on, once.
func Touch() (code, data uint64)

// State is the registers that user space can set.
type State struct {
	// General is X4 to X7, X10 to X15 and X19 to X26.
	General           [18]uint64
	FPCR, FPSR, TPIDR uint64
	// Vectors is V0 to V31, or with SVE Z0 to Z31, without gaps. Predicates is P0 to P15 and then FFR.
	Vectors    [32 * 256]byte
	Predicates [17 * 32]byte
}

// Holding is the argument of Hold.
type Holding struct {
	// Pattern is loaded. Taken is the registers just afterwards, and Stored at the end.
	Pattern, Taken, Stored *State
	// SVE and PAuth, unless they are zero, have those instructions used.
	SVE, PAuth uint64
	// SleepFD, unless it is negative, is read in place of spinning until Stop is set.
	SleepFD int64
	// Ready is set once the pattern is live.
	Ready, Stop uint32
	// Differs gathers the bits in which a signature is not Signed, under the keys IA, IB, DA, DB and GA.
	Signed, Differs [5]uint64
}

// Sign adds to Differs once. It needs pointer authentication.
//
//go:noescape
func Sign(h *Holding)

// Hold keeps a pattern in the registers. It never yields to Go's scheduler, and the caller must have blocked signals.
//
//go:noescape
func Hold(h *Holding)
