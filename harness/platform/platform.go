// Package platform describes the host on which a VMM runs: its architecture, its emulator, its speed, the bounds
// that apply and its known defects. Code that must adapt to the host asks for one of these, never for a lab.
package platform

import (
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/reports"
)

// Platform is a host. The report records the embedded part.
type Platform struct {
	reports.Host
	// Flags are the CPU's features, as /proc/cpuinfo names them.
	Flags []string
}

// The sets of bounds. They are independent of Slowdown: an emulator that derives its time from the instruction count
// is slow, yet meets HardwareBounds.
const (
	HardwareBounds = "hardware"
	EmulatedBounds = "emulated"
)

// Defect is a known way in which a platform differs from hardware, and for which no VMM is to blame.
type Defect = reports.Defect

// The defects.
const (
	// DropsInterruptShadow means that VMRUN loses the shadow of an STI, so an idle vCPU can miss its wake-up.
	DropsInterruptShadow Defect = "drops-interrupt-shadow"
	// HidesXSAVE means that a guest may lack XSAVE whatever its VMM offers, as when KVM never sees its XSETBV.
	HidesXSAVE Defect = "hides-xsave"
	// NoConstantTSC means that the CPU does not advertise an invariant TSC (CPUID 8000_0007h, EDX bit 8).
	NoConstantTSC Defect = "no-constant-tsc"
	// SingleCPU means that all vCPUs share one CPU. The platform's bounds allow for their waits for each other.
	SingleCPU Defect = "single-cpu"
)

// Has reports whether the platform has a defect.
func (p Platform) Has(defect Defect) bool { return slices.Contains(p.Defects, defect) }

// Scale converts a duration on idle hardware to one on this platform when it is idle.
func (p Platform) Scale(onHardware time.Duration) time.Duration {
	return time.Duration(max(p.Slowdown, 1)) * onHardware
}

// With returns p with more defects.
func (p Platform) With(defects ...Defect) Platform {
	p.Defects = slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.Defects, defects))))
	return p
}

// TCG is the backend of an adapter whose guests run on QEMU's software CPU, and so need no KVM.
const TCG = "tcg"

// OnTCG returns p with the properties that every version of QEMU's software CPU has.
func (p Platform) OnTCG() Platform {
	p.Environment, p.Emulator, p.Slowdown, p.Bounds = reports.Emulated, "qemu", 4, EmulatedBounds
	if p.Architecture == arch.ARM64 {
		return p
	}
	return p.With(NoConstantTSC)
}

// OnBochs returns p with the properties of Bochs. Its time is a count of instructions, which the real machine's
// load does not change, but it runs fewer in a second than hardware does.
func (p Platform) OnBochs() Platform {
	p.Environment, p.Emulator, p.Slowdown, p.Bounds = reports.Emulated, "bochs", 4, HardwareBounds
	return p
}

// ForBackend returns the platform of a guest on an adapter's backend. TCG is an emulator on any host, and may be old.
func (p Platform) ForBackend(backend string) Platform {
	switch {
	case backend != TCG:
		return p
	case p.Architecture == arch.ARM64:
		return p.OnTCG()
	}
	return p.OnTCG().With(HidesXSAVE)
}

// Difference is how a second host differs from the one on which a snapshot was taken.
type Difference string

// The differences. The zero value is LesserModel.
const (
	// LesserModel is an older CPU of the same vendor, which has x86-64-v2 and not v3.
	LesserModel Difference = ""
	// OtherTSCRate is the same CPU with a faster TSC.
	OtherTSCRate Difference = "TSC rate"
	// OtherVendor is a CPU of another vendor.
	OtherVendor Difference = "vendor"
)
