package observer

import "maps"

// withCommon adds the requests that have one number and one effect on both architectures.
func withCommon(own map[uint32]Request) map[uint32]Request {
	maps.Copy(own, map[uint32]Request{
		0x0000ae00: {Name: "KVM_GET_API_VERSION"},
		0x0000ae01: {Name: "KVM_CREATE_VM"},
		0x0000ae03: {Name: "KVM_CHECK_EXTENSION"},
		0x0000ae04: {Name: "KVM_GET_VCPU_MMAP_SIZE"},
		0x0000ae41: {Name: "KVM_CREATE_VCPU"},
		0x4010ae42: {Name: "KVM_GET_DIRTY_LOG"},
		0xc018aec0: {Name: "KVM_CLEAR_DIRTY_LOG"},
		0x4020ae46: {Name: "KVM_SET_USER_MEMORY_REGION"},
		0x4008ae6a: {Name: "KVM_SET_GSI_ROUTING"},
		0x4020ae76: {Name: "KVM_IRQFD"},
		0x4040ae79: {Name: "KVM_IOEVENTFD"},
		0x4068aea3: {Name: "KVM_ENABLE_CAP"},
		0x4018aee3: {Name: "KVM_HAS_DEVICE_ATTR"},
		0x0000ae80: {Name: "KVM_RUN", Effect: Runs},
		0x4008ae61: {Name: "KVM_IRQ_LINE", Effect: Interrupts},
		0x4020aea5: {Name: "KVM_SIGNAL_MSI", Effect: Interrupts},
		0x8004ae98: {Name: "KVM_GET_MP_STATE", Effect: Saves, Subject: "mpstate"},
		0x4004ae99: {Name: "KVM_SET_MP_STATE", Effect: Loads, Subject: "mpstate"},
		0x8040ae9f: {Name: "KVM_GET_VCPU_EVENTS", Effect: Saves, Subject: "events"},
		0x4040aea0: {Name: "KVM_SET_VCPU_EVENTS", Effect: Loads, Subject: "events"},
	})
	return own
}
