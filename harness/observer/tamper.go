package observer

// Tamper is a fault that the observer gives an unmodified VMM on arm64, by altering one kind of register write or its result.
// None disturbs a boot.
type Tamper string

// The faults.
const (
	// HalveVectors zeroes the upper 64 bits of V0 to V31.
	HalveVectors Tamper = "halve-vectors"
	// NarrowSVE zeroes all but the first 128 bits of Z0 to Z31.
	NarrowSVE Tamper = "narrow-sve"
	// ZeroGenericKey zeroes half of the pointer-authentication key GA.
	ZeroGenericKey Tamper = "zero-generic-key"
	// ZeroDebug zeroes the registers of breakpoints and watchpoints.
	ZeroDebug Tamper = "zero-debug"
	// CopyFirstGIC gives each VP the redistributor and the CPU interface of VP 0.
	CopyFirstGIC Tamper = "copy-first-gic"
	// PowerOn makes a restored VP runnable that PSCI has off.
	PowerOn Tamper = "power-on"
	// IgnoreIDError hides KVM's refusal of an ID register.
	IgnoreIDError Tamper = "ignore-id-error"
	// IgnoreCounterError hides a failed write of the counter.
	IgnoreCounterError Tamper = "ignore-counter-error"
	// RewindCounter sets a restored counter back by an eighth.
	RewindCounter Tamper = "rewind-counter"
	// KeepFirstCounter repeats the counter that a restore loads, in place of any that the VMM works out afterwards.
	KeepFirstCounter Tamper = "keep-first-counter"
	// DisableTimers zeroes the control register of the virtual timer.
	DisableTimers Tamper = "disable-timers"
)
