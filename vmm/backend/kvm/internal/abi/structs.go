package abi

// MemoryRegion is struct kvm_userspace_memory_region.
type MemoryRegion struct {
	Slot, Flags                              uint32
	GuestPhysAddr, MemorySize, UserspaceAddr uint64
}

// ClockData is struct kvm_clock_data.
type ClockData struct {
	Clock             uint64
	Flags, _          uint32
	Realtime, HostTSC uint64
	_                 [4]uint32
}

// CapArgs is struct kvm_enable_cap.
type CapArgs struct {
	Cap, Flags uint32
	Args       [4]uint64
	_          [64]byte
}

// MSI is struct kvm_msi.
type MSI struct {
	AddressLo, AddressHi, Data, Flags uint32
	_                                 [16]byte
}

// PreFault is struct kvm_pre_fault_memory.
type PreFault struct {
	GPA, Size, Flags uint64
	_                [5]uint64
}

// Regs is struct kvm_regs.
type Regs struct {
	RAX, RBX, RCX, RDX, RSI, RDI, RSP, RBP uint64
	R8, R9, R10, R11, R12, R13, R14, R15   uint64
	RIP, RFLAGS                            uint64
}

// Segment is struct kvm_segment.
type Segment struct {
	Base                                              uint64
	Limit                                             uint32
	Selector                                          uint16
	Type, Present, DPL, DB, S, L, G, AVL, Unusable, _ uint8
}

// DTable is struct kvm_dtable.
type DTable struct {
	Base  uint64
	Limit uint16
	_     [3]uint16
}

// SRegs2 is struct kvm_sregs2.
type SRegs2 struct {
	CS, DS, ES, FS, GS, SS, TR, LDT                Segment
	GDT, IDT                                       DTable
	CR0, CR2, CR3, CR4, CR8, EFER, APICBase, Flags uint64
	PDPTRs                                         [4]uint64
}

// LAPIC is struct kvm_lapic_state. Each register is the first word of 16 bytes.
type LAPIC struct {
	Regs [64][4]uint32
}

// MPState is struct kvm_mp_state.
type MPState struct {
	MPState uint32
}

// Events is struct kvm_vcpu_events.
type Events struct {
	Exception struct {
		Injected, Nr, HasErrorCode, Pending uint8
		ErrorCode                           uint32
	}
	Interrupt struct{ Injected, Nr, Soft, Shadow uint8 }
	NMI       struct{ Injected, Pending, Masked, _ uint8 }
	_, Flags  uint32
	SMI       SMI
	_         [36]byte
}

// SMI is the system-management part of Events.
type SMI struct {
	SMM, Pending, SMMInsideNMI, LatchedInit uint8
}

// DebugRegs is struct kvm_debugregs.
type DebugRegs struct {
	DB              [4]uint64
	DR6, DR7, Flags uint64
	_               [9]uint64
}

// XCR is struct kvm_xcr.
type XCR struct {
	XCR, _ uint32
	Value  uint64
}

// XCRs is struct kvm_xcrs.
type XCRs struct {
	NrXCRs, Flags uint32
	XCRs          [16]XCR
	_             [16]uint64
}

// XSAVESize is the size of struct kvm_xsave, and the least that its ioctls copy.
const XSAVESize = 4096

// DeviceAttr is struct kvm_device_attr. Addr is a real pointer, so that Go keeps its target in place.
type DeviceAttr struct {
	Flags, Group uint32
	Attr         uint64
	Addr         *uint64
}

// MSREntry is struct kvm_msr_entry.
type MSREntry struct {
	Index, _ uint32
	Data     uint64
}

// MSRs is struct kvm_msrs, with room for as many entries as one call takes.
type MSRs struct {
	NMSRs, _ uint32
	Entries  [255]MSREntry
}

// MSRList is struct kvm_msr_list, with ample room.
type MSRList struct {
	NMSRs   uint32
	Indices [1023]uint32
}

// CPUIDEntry is struct kvm_cpuid_entry2.
type CPUIDEntry struct {
	Function, Index, Flags, EAX, EBX, ECX, EDX uint32
	_                                          [3]uint32
}

// CPUID is struct kvm_cpuid2, with room for as many entries as KVM takes.
type CPUID struct {
	NEnt, _ uint32
	Entries [256]CPUIDEntry
}

// RunPage is the start of struct kvm_run.
type RunPage struct {
	RequestInterruptWindow, ImmediateExit uint8
	_                                     [6]byte
	ExitReason                            uint32
	_                                     [20]byte
	// Exit is the union that ExitReason selects from.
	Exit [32]uint64
}

// IOExit is kvm_run.io.
type IOExit struct {
	Direction, Size uint8
	Port            uint16
	Count           uint32
	DataOffset      uint64
}

// MMIOExit is kvm_run.mmio.
type MMIOExit struct {
	PhysAddr uint64
	Data     [8]byte
	Len      uint32
	IsWrite  uint8
}
