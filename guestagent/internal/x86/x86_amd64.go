// Package x86 has the instructions that probes need and Go lacks. See volume 2 of
// https://www.intel.com/content/www/us/en/developer/articles/technical/intel-sdm.html.
package x86

// CPUID executes the instruction.
func CPUID(leaf, subleaf uint32) (eax, ebx, ecx, edx uint32)

// XCR0 executes XGETBV, which gives the enabled XSAVE components. CPUID must report OSXSAVE.
func XCR0() uint64

// TSC executes RDTSC after MFENCE and LFENCE, so that all earlier instructions have completed.
func TSC() uint64

// Load32 reads a device's register in one access, which the compiler does not promise.
//
//go:noescape
func Load32(register *byte) uint32

// Store32 writes a device's register in one access.
//
//go:noescape
func Store32(register *byte, value uint32)

// Hold loads a pattern into the registers, keeps it there until what it waits for has happened, and stores
// them. Signals must be blocked and the garbage collector off, because the runtime cannot preempt it.
//
//go:noescape
func Hold(h *Holding)

// Holding is the argument of Hold. The assembly takes its layout from go_asm.h.
type Holding struct {
	// Components is the XSAVE mask, and the four areas are aligned to 64 bytes. Taken gets the registers as
	// soon as Pattern is loaded, and Stored gets them after the wait. Own keeps the caller's state.
	Components                  uint64
	Pattern, Taken, Stored, Own *byte
	// General is loaded into RBX, RBP, R8, R9, R12, R13 and R15, and is stored from them.
	General [7]uint64

	// Pending counts the threads that have yet to load their pattern. The last writes Marker to MarkerFD.
	Pending   *int32
	MarkerFD  int64
	Marker    *byte
	MarkerLen int64

	// SleepFD, unless negative, is read from: the thread sleeps until a byte comes.
	SleepFD int64
	// Otherwise it spins until Watch differs from Old. WatchFD, unless negative, refills Watch from WatchOffset.
	// Without a Watch, it spins until the TSC is below Old, or Ticks past it.
	Watch       *byte
	Old, Ticks  uint64
	WatchFD     int64
	WatchOffset int64
	// SwitchesBefore and SwitchesAfter are the thread's context switches, read before it last saw Old and
	// after it first did not. If they are equal, it never left the processor in between.
	SwitchesBefore, SwitchesAfter uint64

	// Usage is a struct rusage.
	Usage [18]uint64
}
