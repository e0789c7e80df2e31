package contract

import "slices"

// msrGroup is a range of MSRs that exists if the CPU has any of the owners.
type msrGroup struct {
	first, last uint32
	owners      []string
}

func group(first, last uint32, owners ...string) msrGroup { return msrGroup{first, last, owners} }

// msrGroups only narrows a backend's list. An MSR that is not here stays in a host's own contract, and
// only a profile leaves it out.
var msrGroups = []msrGroup{
	group(0x11, 0x12, "kvmclock"),
	group(0x3b, 0x3b, "tsc_adjust"),
	group(0x48, 0x48, "spec_ctrl", "intel_stibp", "spec_ctrl_ssbd", "amd_ibrs", "amd_stibp", "amd_ssbd"),
	group(0x8b, 0x8b, "msr"), // microcode revision
	group(0x8c, 0x8f, "sgx_lc"),
	group(0xce, 0xce, "msr"), // platform information
	group(0xe1, 0xe1, "waitpkg"),
	group(0x10a, 0x10a, "arch_capabilities"),
	group(0x122, 0x122, "arch_capabilities"), // TSX control
	group(0x140, 0x140, "msr"),               // CPUID faulting
	group(0x174, 0x176, "sep"),
	group(0x17a, 0x17b, "mca"),
	group(0x1a0, 0x1a0, "msr"), // miscellaneous features
	group(0x1c4, 0x1c5, "xfd"),
	group(0x1cc, 0x1d4, "fred"),
	group(0x1fc, 0x1fc, "msr"), // power control
	group(0x200, 0x26f, "mtrr"),
	group(0x277, 0x277, "pat"),
	group(0x2ff, 0x2ff, "mtrr"),
	group(0x345, 0x345, "pdcm"),
	group(0x400, 0x47f, "mca"),
	group(0x480, 0x493, "vmx"),
	group(0x560, 0x587, "intel_pt"),
	group(0x600, 0x600, "dts"),
	group(0x6a0, 0x6a8, "shstk", "ibt"),
	group(0x6e1, 0x6e1, "pks"),
	group(0xd90, 0xd90, "mpx"),
	group(0xda0, 0xda0, "xsaves"),
	group(0x40000000, 0x400001ff, "hypervisor"),
	group(0x4b564d00, 0x4b564d01, "kvmclock2"),
	group(0x4b564d02, 0x4b564d02, "kvm_async_pf"),
	group(0x4b564d03, 0x4b564d03, "kvm_steal_time"),
	group(0x4b564d04, 0x4b564d04, "kvm_pv_eoi"),
	group(0x4b564d05, 0x4b564d05, "kvm_poll_control"),
	group(0x4b564d06, 0x4b564d07, "kvm_async_pf_int"),
	group(0xc0000081, 0xc0000084, "syscall"),
	group(0xc0000100, 0xc0000102, "lm"),
	group(0xc0000103, 0xc0000103, "rdtscp", "rdpid"),
	group(0xc0000104, 0xc0000104, "svm"),
	group(0xc0010015, 0xc0010015, "msr"), // AMD's hardware configuration
	group(0xc0010114, 0xc0010117, "svm"),
	group(0xc001011f, 0xc001011f, "virt_ssbd"),
	group(0xc0010140, 0xc0010141, "osvw"),
	group(0xc0011029, 0xc0011029, "msr"), // AMD's decoder configuration
}

// msrOwners returns nothing for an MSR that it does not know.
func msrOwners(index uint32) []string {
	i := slices.IndexFunc(msrGroups, func(g msrGroup) bool { return g.first <= index && index <= g.last })
	if i < 0 {
		return nil
	}
	return msrGroups[i].owners
}
