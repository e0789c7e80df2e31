package mshv

// This file mirrors linux/mshv.h, against which a test checks it, and the hypervisor's own headers.

const pageSize = 4096

// request is an ioctl number.
type request uint32

const (
	createPartition     request = 0x4010b800
	initializePartition request = 0x0000b800
	createVP            request = 0x4004b801
	setGuestMemory      request = 0x4020b802
	rootHypercall       request = 0xc020b807
	runVP               request = 0x8100b800
	getVPState          request = 0xc010b801
	setVPState          request = 0xc010b802
)

var requestNames = map[request]string{
	createPartition:     "MSHV_CREATE_PARTITION",
	initializePartition: "MSHV_INITIALIZE_PARTITION",
	createVP:            "MSHV_CREATE_VP",
	setGuestMemory:      "MSHV_SET_GUEST_MEMORY",
	rootHypercall:       "MSHV_ROOT_HVCALL",
	runVP:               "MSHV_RUN_VP",
	getVPState:          "MSHV_GET_VP_STATE",
	setVPState:          "MSHV_SET_VP_STATE",
}

// createPartitionArgs is struct mshv_create_partition, the short form that every kernel accepts.
type createPartitionArgs struct {
	Flags     uint64
	Isolation uint64
}

const (
	partitionLAPIC      = 1 << 0
	partitionX2APIC     = 1 << 1
	partitionLargePages = 1 << 2
)

// createVPArgs is struct mshv_create_vp.
type createVPArgs struct {
	Index uint32
}

// maxVPs is the driver's limit.
const maxVPs = 256

// memoryRegionArgs is struct mshv_user_mem_region.
type memoryRegionArgs struct {
	Size        uint64
	GuestPage   uint64
	HostAddress uint64
	Flags       uint8
	_           [7]byte
}

const (
	memoryWritable   = 1 << 0
	memoryExecutable = 1 << 1
)

// hypercallArgs is struct mshv_root_hvcall.
type hypercallArgs struct {
	Code       uint16
	Reps       uint16
	InputSize  uint16
	OutputSize uint16
	Status     uint16
	_          [6]byte
	Input      uint64
	Output     uint64
}

// vpStateArgs is struct mshv_get_set_vp_state.
type vpStateArgs struct {
	Type   blob
	_      [3]byte
	Size   uint32
	Buffer uint64
}

// blob is a part of a VP's state that is not a register.
type blob uint8

const (
	blobAPIC blob = iota
	blobXSAVE
	blobMessagePage
	blobEventPage
	blobTimers
)

func (b blob) String() string {
	return [...]string{"local APIC", "XSAVE area", "SynIC message page", "SynIC event page", "synthetic timers"}[b]
}

// messageSize is the size of struct mshv_run_vp.
const messageSize = 256

// hypercall is a call that the driver passes through. Each input begins with a partition ID, which the
// driver fills in.
type hypercall uint16

const (
	callGetProperty     hypercall = 0x44
	callSetProperty     hypercall = 0x45
	callGetRegisters    hypercall = 0x50
	callSetRegisters    hypercall = 0x51
	callOverrideCPUID   hypercall = 0x91
	callAssertInterrupt hypercall = 0x94
	callGetCPUID        hypercall = 0xf4
)

var hypercallNames = map[hypercall]string{
	callGetProperty:     "HvCallGetPartitionProperty",
	callSetProperty:     "HvCallSetPartitionProperty",
	callGetRegisters:    "HvCallGetVpRegisters",
	callSetRegisters:    "HvCallSetVpRegisters",
	callOverrideCPUID:   "HvCallRegisterInterceptResult",
	callAssertInterrupt: "HvCallAssertVirtualInterrupt",
	callGetCPUID:        "HvCallGetVpCpuidValues",
}

type property uint32

const (
	propertySyntheticFeatures   property = 0x10001
	propertyTimeFreeze          property = 0x30003
	propertyAPICFrequency       property = 0x30004
	propertyReferenceTime       property = 0x30005
	propertyProcessorsPerSocket property = 0x50003
	propertyUnimplementedMSRs   property = 0x50017
	propertyXSAVESize           property = 0x60008
	propertyTSCFrequency        property = 0x60009
)

// syntheticFeatures is what Cloud Hypervisor, OpenVMM and QEMU all offer: the reference clock, SynIC,
// direct synthetic timers, the frequency MSRs, and hypercalls for IPIs and TLB flushes. The saved state
// follows from it, so a change needs a new stateVersion.
const syntheticFeatures = 0x06400bfb

// status is the hypervisor's result of a hypercall.
type status uint16

const (
	statusBadParameter    status = 0x05
	statusOperationDenied status = 0x08
	statusBadVPIndex      status = 0x0e
	statusNotAcknowledged status = 0x14
	statusBadVPState      status = 0x15
)

var statusNames = map[status]string{
	0x02:                  "unknown hypercall",
	0x03:                  "malformed input",
	0x04:                  "bad alignment",
	statusBadParameter:    "bad parameter",
	0x06:                  "access denied",
	0x07:                  "wrong partition state",
	statusOperationDenied: "operation denied",
	0x09:                  "unknown property",
	0x0a:                  "property out of range",
	0x0b:                  "out of memory",
	statusBadVPIndex:      "no such VP",
	statusNotAcknowledged: "not acknowledged",
	statusBadVPState:      "wrong VP state",
	0x20:                  "processor feature not supported",
	0x50:                  "bad register value",
}

// register is an enum hv_register_name. Numbers 0, 1 and 3 suspend a VP and belong to the driver.
type register uint32

const (
	regActivity            register = 0x00004
	regAPICFrequency       register = 0x00241
	regPendingInterruption register = 0x10002
	regInterruptState      register = 0x10003
	regPendingEvent0       register = 0x10004
	regPendingEvent1       register = 0x10005
	regRAX                 register = 0x20000 // The other fifteen follow in encoding order.
	regRIP                 register = 0x20010
	regRFLAGS              register = 0x20011
	regCR0                 register = 0x40000
	regCR2                 register = 0x40001
	regCR3                 register = 0x40002
	regCR4                 register = 0x40003
	regCR8                 register = 0x40004
	regXCR0                register = 0x40005
	regDR0                 register = 0x50000
	regDR6                 register = 0x50004
	regDR7                 register = 0x50005
	regES                  register = 0x60000 // CS, SS, DS, FS, GS, LDTR and TR follow.
	regIDTR                register = 0x70000
	regGDTR                register = 0x70001
	regTSC                 register = 0x80000
	regEFER                register = 0x80001
	regAPICBase            register = 0x80003
	regInitialAPICID       register = 0x8000c
	regHypercallPage       register = 0x90001
	regGuestOSID           register = 0x90002
	regAssistPage          register = 0x90013
	regReferenceTSCPage    register = 0x90017
	regSINT0               register = 0xa0000
	regSynICControl        register = 0xa0010
	regEventPage           register = 0xa0012
	regMessagePage         register = 0xa0013
)

// value is a register's 128 bits, low half first.
type value [2]uint64

// assignment is struct hv_register_assoc.
type assignment struct {
	Name  register
	_     [12]byte
	Value value
}

func assign(name register, low uint64) assignment { return assignment{Name: name, Value: value{low}} }
