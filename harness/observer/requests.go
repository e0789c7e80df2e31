package observer

import "fmt"

// Effect is what a request does to the guest.
type Effect string

// The effects. A request without one asks about KVM or configures it, and a VMM may have a fallback for it.
const (
	Runs       Effect = "runs"
	Interrupts Effect = "interrupts"
	Saves      Effect = "saves"
	Loads      Effect = "loads"
)

// Request is a KVM ioctl.
type Request struct {
	Name   string
	Effect Effect `json:",omitempty"`
	// Subject is the state that is saved or loaded. Requests that can stand in for each other share it.
	Subject string `json:",omitempty"`
}

// kvmType is the byte of an ioctl's number that marks it as KVM's.
const kvmType = 0xae

func requestOf(number uint32) Request {
	if request, known := requests[number]; known {
		return request
	}
	return Request{Name: fmt.Sprintf("KVM ioctl %#x", number)}
}

// requests has the numbers of x86-64. A test compares them with <linux/kvm.h>.
var requests = map[uint32]Request{
	0x0000ae00: {Name: "KVM_GET_API_VERSION"},
	0x0000ae01: {Name: "KVM_CREATE_VM"},
	0xc004ae02: {Name: "KVM_GET_MSR_INDEX_LIST"},
	0x0000ae03: {Name: "KVM_CHECK_EXTENSION"},
	0x0000ae04: {Name: "KVM_GET_VCPU_MMAP_SIZE"},
	0xc008ae05: {Name: "KVM_GET_SUPPORTED_CPUID"},
	0xc004ae0a: {Name: "KVM_GET_MSR_FEATURE_INDEX_LIST"},
	0xc008aec1: {Name: "KVM_GET_SUPPORTED_HV_CPUID"},
	0x8008ae9d: {Name: "KVM_X86_GET_MCE_CAP_SUPPORTED"},
	0x0000ae41: {Name: "KVM_CREATE_VCPU"},
	0x4010ae42: {Name: "KVM_GET_DIRTY_LOG"},
	0xc018aec0: {Name: "KVM_CLEAR_DIRTY_LOG"},
	0x4020ae46: {Name: "KVM_SET_USER_MEMORY_REGION"},
	0x0000ae47: {Name: "KVM_SET_TSS_ADDR"},
	0x4008ae48: {Name: "KVM_SET_IDENTITY_MAP_ADDR"},
	0x0000ae60: {Name: "KVM_CREATE_IRQCHIP"},
	0x4040ae77: {Name: "KVM_CREATE_PIT2"},
	0x4010ae67: {Name: "KVM_REGISTER_COALESCED_MMIO"},
	0x4010ae68: {Name: "KVM_UNREGISTER_COALESCED_MMIO"},
	0x4008ae6a: {Name: "KVM_SET_GSI_ROUTING"},
	0x0000ae71: {Name: "KVM_REINJECT_CONTROL"},
	0x4020ae76: {Name: "KVM_IRQFD"},
	0x4040ae79: {Name: "KVM_IOEVENTFD"},
	0x0000ae78: {Name: "KVM_SET_BOOT_CPU_ID"},
	0x4068aea3: {Name: "KVM_ENABLE_CAP"},
	0x4188aec6: {Name: "KVM_X86_SET_MSR_FILTER"},
	0x4018aee3: {Name: "KVM_HAS_DEVICE_ATTR"},
	0x0000aece: {Name: "KVM_GET_STATS_FD"},
	0x4004ae8b: {Name: "KVM_SET_SIGNAL_MASK"},
	0xc028ae92: {Name: "KVM_TPR_ACCESS_REPORTING"},
	0x4008ae93: {Name: "KVM_SET_VAPIC_ADDR"},
	0x4048ae9b: {Name: "KVM_SET_GUEST_DEBUG"},
	0x4008ae9c: {Name: "KVM_X86_SETUP_MCE"},
	0x0000aead: {Name: "KVM_KVMCLOCK_CTRL"},
	0x0000aea2: {Name: "KVM_SET_TSC_KHZ"},
	0x0000aea3: {Name: "KVM_GET_TSC_KHZ"},
	0xc008ae91: {Name: "KVM_GET_CPUID2"},

	0x0000ae80: {Name: "KVM_RUN", Effect: Runs},
	0x4008ae61: {Name: "KVM_IRQ_LINE", Effect: Interrupts},
	0xc008ae67: {Name: "KVM_IRQ_LINE_STATUS", Effect: Interrupts},
	0x4020aea5: {Name: "KVM_SIGNAL_MSI", Effect: Interrupts},
	0x4004ae86: {Name: "KVM_INTERRUPT", Effect: Interrupts},
	0x0000ae9a: {Name: "KVM_NMI", Effect: Interrupts},

	0x4008ae90: {Name: "KVM_SET_CPUID2", Effect: Loads, Subject: "cpuid"},
	0x8090ae81: {Name: "KVM_GET_REGS", Effect: Saves, Subject: "regs"},
	0x4090ae82: {Name: "KVM_SET_REGS", Effect: Loads, Subject: "regs"},
	0x8138ae83: {Name: "KVM_GET_SREGS", Effect: Saves, Subject: "sregs"},
	0x4138ae84: {Name: "KVM_SET_SREGS", Effect: Loads, Subject: "sregs"},
	0x8140aecc: {Name: "KVM_GET_SREGS2", Effect: Saves, Subject: "sregs"},
	0x4140aecd: {Name: "KVM_SET_SREGS2", Effect: Loads, Subject: "sregs"},
	0x81a0ae8c: {Name: "KVM_GET_FPU", Effect: Saves, Subject: "xsave"},
	0x41a0ae8d: {Name: "KVM_SET_FPU", Effect: Loads, Subject: "xsave"},
	0x9000aea4: {Name: "KVM_GET_XSAVE", Effect: Saves, Subject: "xsave"},
	0x5000aea5: {Name: "KVM_SET_XSAVE", Effect: Loads, Subject: "xsave"},
	0x8188aea6: {Name: "KVM_GET_XCRS", Effect: Saves, Subject: "xcr"},
	0x4188aea7: {Name: "KVM_SET_XCRS", Effect: Loads, Subject: "xcr"},
	0xc008ae88: {Name: "KVM_GET_MSRS", Effect: Saves, Subject: "msr"},
	0x4008ae89: {Name: "KVM_SET_MSRS", Effect: Loads, Subject: "msr"},
	0x8400ae8e: {Name: "KVM_GET_LAPIC", Effect: Saves, Subject: "apic"},
	0x4400ae8f: {Name: "KVM_SET_LAPIC", Effect: Loads, Subject: "apic"},
	0x8004ae98: {Name: "KVM_GET_MP_STATE", Effect: Saves, Subject: "mpstate"},
	0x4004ae99: {Name: "KVM_SET_MP_STATE", Effect: Loads, Subject: "mpstate"},
	0x8040ae9f: {Name: "KVM_GET_VCPU_EVENTS", Effect: Saves, Subject: "events"},
	0x4040aea0: {Name: "KVM_SET_VCPU_EVENTS", Effect: Loads, Subject: "events"},
	0x8080aea1: {Name: "KVM_GET_DEBUGREGS", Effect: Saves, Subject: "debug"},
	0x4080aea2: {Name: "KVM_SET_DEBUGREGS", Effect: Loads, Subject: "debug"},
	0xc080aebe: {Name: "KVM_GET_NESTED_STATE", Effect: Saves, Subject: "nested"},
	0x4080aebf: {Name: "KVM_SET_NESTED_STATE", Effect: Loads, Subject: "nested"},
	0x4018aee2: {Name: "KVM_GET_DEVICE_ATTR", Effect: Saves, Subject: "tsc"},
	0x4018aee1: {Name: "KVM_SET_DEVICE_ATTR", Effect: Loads, Subject: "tsc"},
	0x8030ae7c: {Name: "KVM_GET_CLOCK", Effect: Saves, Subject: "clock"},
	0x4030ae7b: {Name: "KVM_SET_CLOCK", Effect: Loads, Subject: "clock"},
	0xc208ae62: {Name: "KVM_GET_IRQCHIP", Effect: Saves, Subject: "irqchip"},
	0x8208ae63: {Name: "KVM_SET_IRQCHIP", Effect: Loads, Subject: "irqchip"},
	0x8070ae9f: {Name: "KVM_GET_PIT2", Effect: Saves, Subject: "pit"},
	0x4070aea0: {Name: "KVM_SET_PIT2", Effect: Loads, Subject: "pit"},
	0x9000aecf: {Name: "KVM_GET_XSAVE2", Effect: Saves, Subject: "xsave"},
}
