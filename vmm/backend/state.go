package backend

// VPState is one VP at the boundary, apart from its clocks and timer.
type VPState struct {
	Portable Portable `json:"portable"`
	Private  Private  `json:"backend"`
}

// Private is state that only the backend which wrote it understands, such as paravirtual registers.
type Private struct {
	Backend string `json:"name"`
	Version int    `json:"version"`
	Data    []byte `json:"data"`
}

// Portable is the state that the x86 architecture defines, in the same form on every backend.
type Portable struct {
	General  General  `json:"general"`
	Segments Segments `json:"segments"`
	Control  Control  `json:"control"`
	Debug    Debug    `json:"debug"`
	XCR0     uint64   `json:"xcr0"`
	// XSAVE is an XSAVE area. Its header says whether it has the standard or the compacted form.
	XSAVE []byte `json:"xsave"`
	// MSRs holds the contract's architectural registers. The TSC and its deadline are not among them.
	MSRs []MSR `json:"msrs"`
	// APIC holds the local APIC's registers, indexed by their xAPIC offset divided by 16.
	APIC     [64]uint32 `json:"apic"`
	Events   Events     `json:"events"`
	Activity Activity   `json:"activity"`
}

// Register indexes General.Registers, in the order of instruction encoding.
type Register int

// The general registers.
const (
	RAX Register = iota
	RCX
	RDX
	RBX
	RSP
	RBP
	RSI
	RDI
	R8
	R9
	R10
	R11
	R12
	R13
	R14
	R15
)

// General is the general registers, the instruction pointer and the flags.
type General struct {
	Registers [16]uint64 `json:"registers"`
	RIP       uint64     `json:"rip"`
	RFLAGS    uint64     `json:"rflags"`
}

// Segment is a segment register with its hidden part.
type Segment struct {
	Base     uint64 `json:"base"`
	Limit    uint32 `json:"limit"`
	Selector uint16 `json:"selector"`
	// Attributes has the descriptor's layout: type in bits 0-3, S in 4, DPL in 5-6, P in 7, AVL in 12,
	// L in 13, D/B in 14 and G in 15. A segment without P is unusable.
	Attributes uint16 `json:"attributes"`
}

// Table is a descriptor-table register.
type Table struct {
	Base  uint64 `json:"base"`
	Limit uint16 `json:"limit"`
}

// Segments is the segment and descriptor-table registers.
type Segments struct {
	ES  Segment `json:"es"`
	CS  Segment `json:"cs"`
	SS  Segment `json:"ss"`
	DS  Segment `json:"ds"`
	FS  Segment `json:"fs"`
	GS  Segment `json:"gs"`
	LDT Segment `json:"ldt"`
	TR  Segment `json:"tr"`
	GDT Table   `json:"gdt"`
	IDT Table   `json:"idt"`
}

// Control is the control registers, with the two MSRs that set the processor's mode.
type Control struct {
	CR0      uint64 `json:"cr0"`
	CR2      uint64 `json:"cr2"`
	CR3      uint64 `json:"cr3"`
	CR4      uint64 `json:"cr4"`
	CR8      uint64 `json:"cr8"`
	EFER     uint64 `json:"efer"`
	APICBase uint64 `json:"apic_base"`
}

// Debug is the debug registers.
type Debug struct {
	Address [4]uint64 `json:"address"`
	DR6     uint64    `json:"dr6"`
	DR7     uint64    `json:"dr7"`
}

// MSR is a model-specific register.
type MSR struct {
	Index uint32 `json:"index"`
	Value uint64 `json:"value"`
}

// Events is what the VP was about to take, and what it was blocking.
type Events struct {
	// Exception is an exception that is being delivered.
	Exception *Exception `json:"exception,omitempty"`
	// Interrupt is the vector of an external interrupt that is being delivered.
	Interrupt *uint8 `json:"interrupt,omitempty"`
	// NMIInjected is an NMI that is being delivered; NMIPending is one that waits behind it.
	NMIInjected bool `json:"nmi_injected,omitempty"`
	NMIPending  bool `json:"nmi_pending,omitempty"`
	NMIMasked   bool `json:"nmi_masked,omitempty"`
	// InterruptShadow is set for one instruction after STI or a load of SS.
	InterruptShadow bool `json:"interrupt_shadow,omitempty"`
}

// Exception is a fault or trap on its way to the guest.
type Exception struct {
	Vector    uint8   `json:"vector"`
	ErrorCode *uint32 `json:"error_code,omitempty"`
}

// Activity says whether a VP executes instructions.
type Activity string

// The activity states.
const (
	Running Activity = "running"
	Halted  Activity = "halted"
	// AwaitingStartup is a VP that has never run, or has had an INIT, and waits for a start-up IPI.
	AwaitingStartup Activity = "awaiting-startup"
)
