// Package contract holds the rules that decide whether a snapshot may run on a host: CPU, clock and
// topology. Everything here is a pure function of its arguments.
package contract

// Leaf is one CPUID result.
type Leaf struct {
	Function uint32 `json:"function"`
	Index    uint32 `json:"index"`
	// Indexed says that the result depends on ECX.
	Indexed bool   `json:"indexed,omitempty"`
	EAX     uint32 `json:"eax"`
	EBX     uint32 `json:"ebx"`
	ECX     uint32 `json:"ecx"`
	EDX     uint32 `json:"edx"`
}

// CPU is what a guest was promised at boot, and what each host that restores it must honour. Vendor,
// features, XSAVE layout and address widths are all read from Leaves.
type CPU struct {
	// Profile names the profile that narrowed this contract. It is empty for the host's own CPU.
	Profile string `json:"profile,omitempty"`
	// Leaves is CPUID with no trace of any one VP or of the host's topology.
	Leaves []Leaf `json:"leaves"`
	// MSRs lists the registers whose values a snapshot carries, in ascending order.
	MSRs []uint32 `json:"msrs"`
	// TSCKilohertz is the rate of the time-stamp counter.
	TSCKilohertz uint64 `json:"tsc_khz"`
	// APICKilohertz is the rate of the local APIC's timer.
	APICKilohertz uint64 `json:"apic_khz"`
}

// Host is the most that a backend can offer a guest on this machine.
type Host struct {
	CPU CPU `json:"cpu"`
	// MaxVPs is the largest capacity of one VM.
	MaxVPs int `json:"max_vps"`
	// ScalesTSC says that a guest's TSC can run at another rate than the host's.
	ScalesTSC bool `json:"scales_tsc"`
}
