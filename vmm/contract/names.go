package contract

// Hypervisor signatures. Each hypervisor gives the leaves from 0x40000001 its own meaning.
const (
	signatureKVM    = "KVMKVMKVM\x00\x00\x00"
	signatureHyperV = "Microsoft Hv"
)

// featureWords lists every CPUID register whose bits each promise something. Names are those of
// /proc/cpuinfo, or Linux's internal ones for the bits that it hides. A bit without a name counts too.
var featureWords = []featureWord{
	{function: leafBasic, register: edx, names: [32]string{
		"fpu", "vme", "de", "pse", "tsc", "msr", "pae", "mce", "cx8", "apic", 11: "sep", "mtrr", "pge", "mca", "cmov",
		"pat", "pse36", "pn", "clflush", 21: "dts", "acpi", "mmx", "fxsr", "sse", "sse2", "ss", "ht", "tm", "ia64", "pbe",
	}},
	{function: leafBasic, register: ecx, names: [32]string{
		"pni", "pclmulqdq", "dtes64", "monitor", "ds_cpl", "vmx", "smx", "est", "tm2", "ssse3", "cid", "sdbg", "fma",
		"cx16", "xtpr", "pdcm", 17: "pcid", "dca", "sse4_1", "sse4_2", "x2apic", "movbe", "popcnt",
		"tsc_deadline_timer", "aes", "xsave", "osxsave", "avx", "f16c", "rdrand", "hypervisor",
	}},
	{function: 0x6, register: eax, names: [32]string{"dtherm", "ida", "arat", 4: "pln", 6: "pts", "hwp"}},
	{function: 0x6, register: ecx, names: [32]string{"aperfmperf", 3: "epb"}},
	{function: leafStructured, register: ebx, names: [32]string{
		"fsgsbase", "tsc_adjust", "sgx", "bmi1", "hle", "avx2", "fdp_excptn_only", "smep", "bmi2", "erms", "invpcid",
		"rtm", "cqm", "zero_fcs_fds", "mpx", "rdt_a", "avx512f", "avx512dq", "rdseed", "adx", "smap", "avx512ifma",
		23: "clflushopt", "clwb", "intel_pt", "avx512pf", "avx512er", "avx512cd", "sha_ni", "avx512bw", "avx512vl",
	}},
	{function: leafStructured, register: ecx, names: [32]string{
		1: "avx512vbmi", "umip", "pku", "ospke", "waitpkg", "avx512_vbmi2", "shstk", "gfni", "vaes", "vpclmulqdq",
		"avx512_vnni", "avx512_bitalg", "tme", "avx512_vpopcntdq", 16: "la57", 22: "rdpid", 24: "bus_lock_detect",
		"cldemote", 27: "movdiri", "movdir64b", "enqcmd", "sgx_lc", "pks",
	}},
	{function: leafStructured, register: edx, names: [32]string{
		2: "avx512_4vnniw", "avx512_4fmaps", "fsrm", "uintr", 8: "avx512_vp2intersect", "srbds_ctrl", "md_clear",
		"rtm_always_abort", 13: "tsx_force_abort", "serialize", "hybrid_cpu", "tsxldtrk", 18: "pconfig", "arch_lbr",
		"ibt", 22: "amx_bf16", "avx512_fp16", "amx_tile", "amx_int8", "spec_ctrl", "intel_stibp", "flush_l1d",
		"arch_capabilities", "core_capabilities", "spec_ctrl_ssbd",
	}},
	{function: leafStructured, index: 1, register: eax, names: [32]string{
		"sha512", "sm3", "sm4", 4: "avx_vnni", "avx512_bf16", "lass", "cmpccxadd", "arch_perfmon_ext", 10: "fzrm",
		"fsrs", "fsrc", 17: "fred", "lkgs", "wrmsrns", 21: "amx_fp16", 23: "avx_ifma", 26: "lam",
	}},
	{function: leafStructured, index: 1, register: ebx, names: [32]string{"intel_ppin"}},
	{function: leafStructured, index: 1, register: ecx, names: [32]string{5: "msr_imm"}},
	{function: leafStructured, index: 1, register: edx, names: [32]string{
		4: "avx_vnni_int8", "avx_ne_convert", 8: "amx_complex", 10: "avx_vnni_int16", 14: "prefetchiti",
		19: "avx10", 21: "apx",
	}},
	{function: leafStructured, index: 2, register: edx, names: [32]string{
		"intel_psfd", "ipred_ctrl", "rrsba_ctrl", "ddpd_u", "bhi_ctrl", "mcdt_no",
	}},
	{function: leafXSAVE, index: 1, register: eax, names: [32]string{"xsaveopt", "xsavec", "xgetbv1", "xsaves", "xfd"}},
	{function: 0x12, register: eax, names: [32]string{"sgx1", "sgx2"}},
	{function: 0x14, register: ebx},
	{function: 0x14, register: ecx},
	{function: leafTileMultiply, index: 1, register: eax},
	{function: leafAVX10, index: 1, register: ecx},
	{function: leafHypervisor + 1, register: eax, hypervisor: signatureKVM, names: [32]string{
		"kvmclock", "kvm_nop_io_delay", "kvm_mmu_op", "kvmclock2", "kvm_async_pf", "kvm_steal_time", "kvm_pv_eoi",
		"kvm_pv_unhalt", 9: "kvm_pv_tlb_flush", "kvm_async_pf_vmexit", "kvm_pv_send_ipi", "kvm_poll_control",
		"kvm_pv_sched_yield", "kvm_async_pf_int", "kvm_msi_ext_dest_id", "kvm_map_gpa_range",
		"kvm_migration_control", 24: "kvmclock_stable",
	}},
	{function: leafHypervisor + 1, register: edx, hypervisor: signatureKVM, names: [32]string{"kvm_hint_realtime"}},
	{function: leafHypervisor + 3, register: eax, hypervisor: signatureHyperV},
	{function: leafHypervisor + 3, register: ebx, hypervisor: signatureHyperV},
	{function: leafHypervisor + 3, register: edx, hypervisor: signatureHyperV},
	// AMD repeats much of leaf 1 here, so those names stand for two bits.
	{function: leafExtended, register: edx, names: [32]string{
		"fpu", "vme", "de", "pse", "tsc", "msr", "pae", "mce", "cx8", "apic", 11: "syscall", "mtrr", "pge", "mca",
		"cmov", "pat", "pse36", 19: "mp", "nx", 22: "mmxext", "mmx", "fxsr", "fxsr_opt", "pdpe1gb", "rdtscp",
		29: "lm", "3dnowext", "3dnow",
	}},
	{function: leafExtended, register: ecx, names: [32]string{
		"lahf_lm", "cmp_legacy", "svm", "extapic", "cr8_legacy", "abm", "sse4a", "misalignsse", "3dnowprefetch",
		"osvw", "ibs", "xop", "skinit", "wdt", 15: "lwp", "fma4", "tce", 19: "nodeid_msr", 21: "tbm", "topoext",
		"perfctr_core", "perfctr_nb", 26: "bpext", "ptsc", "perfctr_llc", "mwaitx",
	}},
	{function: 0x80000007, register: ebx, names: [32]string{"overflow_recov", "succor", 3: "smca"}},
	{function: 0x80000007, register: edx, names: [32]string{8: "nonstop_tsc"}},
	{function: leafWidths, register: ebx, names: [32]string{
		"clzero", "irperf", "xsaveerptr", 4: "rdpru", 9: "wbnoinvd", 12: "amd_ibpb", 14: "amd_ibrs", "amd_stibp",
		17: "amd_stibp_always_on", 19: "amd_ibrs_same_mode", "efer_lmsle_mbz", 23: "amd_ppin", "amd_ssbd",
		"virt_ssbd", "amd_ssb_no", "cppc", "amd_psfd", "btc_no", "amd_ibpb_ret", "brs",
	}},
	{function: 0x8000000a, register: edx, names: [32]string{"npt", "lbrv", "svm_lock", "nrip_save", "tsc_scale"}},
	{function: 0x8000001f, register: eax, names: [32]string{"sme", "sev", 3: "sev_es", "sev_snp"}},
	{function: 0x80000021, register: eax, names: [32]string{
		"no_nested_data_bp", "wrmsr_xx_base_ns", "lfence_rdtsc", 5: "verw_clear", "null_sel_clr_base", 8: "autoibrs",
		"no_smm_ctl_msr", 27: "sbpb", "ibpb_brtype", "srso_no", "srso_user_kernel_no",
	}},
	{function: 0x80000021, register: ecx, names: [32]string{1: "tsa_sq_no", "tsa_l1_no"}},
	{function: 0x80000022, register: eax, names: [32]string{"perfmon_v2", "amd_lbr_v2"}},
	{function: 0xc0000001, register: edx, names: [32]string{2: "rng", "rng_en", 6: "ace", "ace_en"}},
}

// dependents gives the features that go when another one does.
var dependents = map[string][]string{
	"fpu":  {"fxsr", "mmx"},
	"fxsr": {"sse", "xsave", "fxsr_opt"},
	"mmx":  {"mmxext", "3dnow", "3dnowext"},
	"sse":  {"sse2"},
	"sse2": {"pni", "ssse3", "sse4_1", "sse4_2", "sse4a", "pclmulqdq", "aes", "sha_ni", "gfni", "avx"},
	"apic": {"x2apic", "tsc_deadline_timer"},
	"xsave": {
		"xsaveopt", "xsavec", "xgetbv1", "xsaves", "xsaveerptr", "avx", "mpx", "pku", "amx_tile", "apx", "lwp",
	},
	"xsaves":  {"xfd", "shstk", "ibt", "enqcmd", "uintr", "arch_lbr"},
	"xgetbv1": {"xfd"},
	"xfd":     {"amx_tile"},
	"avx": {
		"avx2", "fma", "fma4", "xop", "f16c", "vaes", "vpclmulqdq", "avx_ne_convert", "sm3",
	},
	"avx2": {"avx512f", "avx_vnni", "avx_ifma", "avx_vnni_int8", "avx_vnni_int16", "sha512", "sm4"},
	"avx512f": {
		"avx512dq", "avx512ifma", "avx512pf", "avx512er", "avx512cd", "avx512bw", "avx512vl", "avx512vbmi",
		"avx512_vpopcntdq", "avx512_4vnniw", "avx512_4fmaps",
	},
	"avx512vl":  {"avx512_vbmi2", "avx512_vnni", "avx512_bitalg", "avx512_bf16", "avx512_vp2intersect", "avx10"},
	"avx512bw":  {"avx512_fp16", "avx10"},
	"amx_tile":  {"amx_bf16", "amx_int8", "amx_fp16", "amx_complex"},
	"sgx":       {"sgx_lc"},
	"rtm":       {"tsxldtrk"},
	"lkgs":      {"fred"},
	"spec_ctrl": {"intel_stibp", "spec_ctrl_ssbd", "intel_psfd", "ipred_ctrl", "rrsba_ctrl", "ddpd_u", "bhi_ctrl"},
	"amd_stibp": {"amd_stibp_always_on"},
	"amd_ibrs":  {"autoibrs", "amd_ibrs_same_mode"},
	"amd_ibpb":  {"amd_ibpb_ret", "sbpb", "ibpb_brtype"},

	"kvm_async_pf":   {"kvm_async_pf_vmexit", "kvm_async_pf_int"},
	"kvm_steal_time": {"kvm_pv_tlb_flush", "kvm_pv_sched_yield"},
}

// leafOwners gives the feature that a whole leaf describes.
var leafOwners = map[uint32]string{
	0x12: "sgx", 0x14: "intel_pt", 0x1c: "arch_lbr", leafTiles: "amx_tile", leafTileMultiply: "amx_tile",
	0x23: "arch_perfmon_ext", leafAVX10: "avx10", 0x8000000a: "svm", 0x8000001b: "ibs", 0x8000001c: "lwp",
	leafAMDCaches: "topoext", leafAMDIdentity: "topoext", 0x80000022: "perfmon_v2",
}
