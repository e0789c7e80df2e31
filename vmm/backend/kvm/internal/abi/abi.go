// Package abi mirrors the part of <linux/kvm.h> that the backend uses. Its test compares every number,
// size and offset with the C compiler's.
package abi

import "fmt"

// APIVersion is KVM_API_VERSION, which has been fixed since Linux 2.6.22.
const APIVersion = 12

// Request is an ioctl.
type Request struct {
	Name   string
	Number uintptr
}

const (
	none  = 0
	write = 1
	read  = 2
)

func request(name string, direction, number uintptr, size int) Request {
	const kvmio = 0xae
	return Request{name, direction<<30 | uintptr(size)<<16 | kvmio<<8 | number}
}

// The sizes of the headers that precede arrays.
const (
	msrListHeader = 4
	arrayHeader   = 8
)

// The ioctls, on the system, a VM and a vCPU in turn.
var (
	GetAPIVersion     = request("KVM_GET_API_VERSION", none, 0x00, 0)
	CreateVM          = request("KVM_CREATE_VM", none, 0x01, 0)
	GetMSRIndexList   = request("KVM_GET_MSR_INDEX_LIST", read|write, 0x02, msrListHeader)
	CheckExtension    = request("KVM_CHECK_EXTENSION", none, 0x03, 0)
	GetVCPUMmapSize   = request("KVM_GET_VCPU_MMAP_SIZE", none, 0x04, 0)
	GetSupportedCPUID = request("KVM_GET_SUPPORTED_CPUID", read|write, 0x05, arrayHeader)

	CreateVCPU          = request("KVM_CREATE_VCPU", none, 0x41, 0)
	SetUserMemoryRegion = request("KVM_SET_USER_MEMORY_REGION", write, 0x46, sizeOf[MemoryRegion]())
	SetTSSAddr          = request("KVM_SET_TSS_ADDR", none, 0x47, 0)
	SetClock            = request("KVM_SET_CLOCK", write, 0x7b, sizeOf[ClockData]())
	GetClock            = request("KVM_GET_CLOCK", read, 0x7c, sizeOf[ClockData]())
	EnableCap           = request("KVM_ENABLE_CAP", write, 0xa3, sizeOf[CapArgs]())
	SignalMSI           = request("KVM_SIGNAL_MSI", write, 0xa5, sizeOf[MSI]())

	Run            = request("KVM_RUN", none, 0x80, 0)
	GetRegs        = request("KVM_GET_REGS", read, 0x81, sizeOf[Regs]())
	SetRegs        = request("KVM_SET_REGS", write, 0x82, sizeOf[Regs]())
	GetMSRs        = request("KVM_GET_MSRS", read|write, 0x88, arrayHeader)
	SetMSRs        = request("KVM_SET_MSRS", write, 0x89, arrayHeader)
	GetLAPIC       = request("KVM_GET_LAPIC", read, 0x8e, sizeOf[LAPIC]())
	SetLAPIC       = request("KVM_SET_LAPIC", write, 0x8f, sizeOf[LAPIC]())
	SetCPUID2      = request("KVM_SET_CPUID2", write, 0x90, arrayHeader)
	GetMPState     = request("KVM_GET_MP_STATE", read, 0x98, sizeOf[MPState]())
	SetMPState     = request("KVM_SET_MP_STATE", write, 0x99, sizeOf[MPState]())
	SetupMCE       = request("KVM_X86_SETUP_MCE", write, 0x9c, sizeOf[uint64]())
	GetVCPUEvents  = request("KVM_GET_VCPU_EVENTS", read, 0x9f, sizeOf[Events]())
	SetVCPUEvents  = request("KVM_SET_VCPU_EVENTS", write, 0xa0, sizeOf[Events]())
	GetDebugRegs   = request("KVM_GET_DEBUGREGS", read, 0xa1, sizeOf[DebugRegs]())
	SetDebugRegs   = request("KVM_SET_DEBUGREGS", write, 0xa2, sizeOf[DebugRegs]())
	SetTSCKHz      = request("KVM_SET_TSC_KHZ", none, 0xa2, 0)
	GetTSCKHz      = request("KVM_GET_TSC_KHZ", none, 0xa3, 0)
	GetXSAVE       = request("KVM_GET_XSAVE", read, 0xa4, XSAVESize)
	SetXSAVE       = request("KVM_SET_XSAVE", write, 0xa5, XSAVESize)
	GetXCRs        = request("KVM_GET_XCRS", read, 0xa6, sizeOf[XCRs]())
	SetXCRs        = request("KVM_SET_XCRS", write, 0xa7, sizeOf[XCRs]())
	KVMClockCtrl   = request("KVM_KVMCLOCK_CTRL", none, 0xad, 0)
	GetSRegs2      = request("KVM_GET_SREGS2", read, 0xcc, sizeOf[SRegs2]())
	SetSRegs2      = request("KVM_SET_SREGS2", write, 0xcd, sizeOf[SRegs2]())
	GetXSAVE2      = request("KVM_GET_XSAVE2", read, 0xcf, XSAVESize)
	PreFaultMemory = request("KVM_PRE_FAULT_MEMORY", read|write, 0xd5, sizeOf[PreFault]())
	SetDeviceAttr  = request("KVM_SET_DEVICE_ATTR", write, 0xe1, sizeOf[DeviceAttr]())
	GetDeviceAttr  = request("KVM_GET_DEVICE_ATTR", write, 0xe2, sizeOf[DeviceAttr]())
)

// Capability is an argument of CheckExtension.
type Capability struct {
	Name   string
	Number uintptr
}

// The capabilities.
var (
	CapUserMemory       = Capability{"KVM_CAP_USER_MEMORY", 3}
	CapSetTSSAddr       = Capability{"KVM_CAP_SET_TSS_ADDR", 4}
	CapExtCPUID         = Capability{"KVM_CAP_EXT_CPUID", 7}
	CapNrVCPUs          = Capability{"KVM_CAP_NR_VCPUS", 9}
	CapMPState          = Capability{"KVM_CAP_MP_STATE", 14}
	CapMCE              = Capability{"KVM_CAP_MCE", 31}
	CapAdjustClock      = Capability{"KVM_CAP_ADJUST_CLOCK", 39}
	CapVCPUEvents       = Capability{"KVM_CAP_VCPU_EVENTS", 41}
	CapDebugRegs        = Capability{"KVM_CAP_DEBUGREGS", 50}
	CapXSAVE            = Capability{"KVM_CAP_XSAVE", 55}
	CapXCRs             = Capability{"KVM_CAP_XCRS", 56}
	CapTSCControl       = Capability{"KVM_CAP_TSC_CONTROL", 60}
	CapGetTSCKHz        = Capability{"KVM_CAP_GET_TSC_KHZ", 61}
	CapMaxVCPUs         = Capability{"KVM_CAP_MAX_VCPUS", 66}
	CapTSCDeadlineTimer = Capability{"KVM_CAP_TSC_DEADLINE_TIMER", 72}
	CapKVMClockCtrl     = Capability{"KVM_CAP_KVMCLOCK_CTRL", 76}
	CapSignalMSI        = Capability{"KVM_CAP_SIGNAL_MSI", 77}
	CapEnableCapVM      = Capability{"KVM_CAP_ENABLE_CAP_VM", 98}
	CapSplitIRQChip     = Capability{"KVM_CAP_SPLIT_IRQCHIP", 121}
	CapVCPUAttributes   = Capability{"KVM_CAP_VCPU_ATTRIBUTES", 127}
	CapImmediateExit    = Capability{"KVM_CAP_IMMEDIATE_EXIT", 136}
	CapSRegs2           = Capability{"KVM_CAP_SREGS2", 200}
	CapXSAVE2           = Capability{"KVM_CAP_XSAVE2", 208}
	CapPMUCapability    = Capability{"KVM_CAP_PMU_CAPABILITY", 212}
)

// Flags and values in the structures.
const (
	CPUIDSignificantIndex = 1
	SRegs2PDPTRsValid     = 1
	ClockRealtime         = 1 << 2
	ClockHostTSC          = 1 << 3
	PMUCapDisable         = 1
	VCPUTSCCtrl           = 0
	VCPUTSCOffset         = 0

	EventsValidNMIPending = 1 << 0
	EventsValidShadow     = 1 << 2
	EventsValidSMM        = 1 << 3
	ShadowMovSS           = 1
	ShadowSTI             = 2

	MPRunnable      = 0
	MPUninitialized = 1
	MPInitReceived  = 2
	MPHalted        = 3

	ExitIO            = 2
	ExitMMIO          = 6
	ExitShutdown      = 8
	ExitFailEntry     = 9
	ExitInternalError = 17
	ExitSystemEvent   = 24
	ExitIOOut         = 1

	InternalErrorEmulation = 1

	// SysArchPrctl is the number of arch_prctl, which x/sys defines only when it is built for x86.
	SysArchPrctl = 158
	// ArchRequestGuestPermission is arch_prctl's ARCH_REQ_XCOMP_GUEST_PERM.
	ArchRequestGuestPermission = 0x1025
)

// Kernel makes ioctls. Tests wrap it to hide a capability or to make a call fail.
type Kernel interface {
	// Ioctl passes the address of data, or value if data is empty.
	Ioctl(fd int, request Request, value uintptr, data []byte) (int, error)
}

// File is the descriptor of the system, a VM or a vCPU.
type File struct {
	Kernel Kernel
	FD     int
}

// Call makes an ioctl whose argument is a number.
func (f File) Call(request Request, value uintptr) (int, error) { return f.ioctl(request, value, nil) }

// Exchange makes an ioctl whose argument is memory, which must be as large as the kernel expects.
func (f File) Exchange(request Request, data []byte) (int, error) { return f.ioctl(request, 0, data) }

func (f File) ioctl(request Request, value uintptr, data []byte) (int, error) {
	result, err := f.Kernel.Ioctl(f.FD, request, value, data)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", request.Name, err)
	}
	return result, nil
}

// Transfer makes an ioctl that reads or writes one structure.
func Transfer[T any](f File, request Request, argument *T) error {
	_, err := f.Exchange(request, Bytes(argument))
	return err
}
