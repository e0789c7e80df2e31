package observer

// requests has the numbers of arm64. See https://docs.kernel.org/virt/kvm/api.html.
var requests = withCommon(map[uint32]Request{
	0x4020aeae: {Name: "KVM_ARM_VCPU_INIT"},
	0x8020aeaf: {Name: "KVM_ARM_PREFERRED_TARGET"},
	0xc008aeb0: {Name: "KVM_GET_REG_LIST"},
	0x4004aec2: {Name: "KVM_ARM_VCPU_FINALIZE"},
	0xc00caee0: {Name: "KVM_CREATE_DEVICE"},

	0x4010aeab: {Name: "KVM_GET_ONE_REG", Effect: Saves, Subject: "register"},
	0x4010aeac: {Name: "KVM_SET_ONE_REG", Effect: Loads, Subject: "register"},
	0x4018aee2: {Name: "KVM_GET_DEVICE_ATTR", Effect: Saves, Subject: "attr"},
	0x4018aee1: {Name: "KVM_SET_DEVICE_ATTR", Effect: Loads, Subject: "attr"},
	0x4010aeb5: {Name: "KVM_ARM_SET_COUNTER_OFFSET", Effect: Loads, Subject: "clock"},
})
