package cpu

import (
	"slices"

	"github.com/clonecheck/clonecheck/harness"
)

// family is registers that share a name, and whose loss does one harm to a Linux guest.
type family struct {
	name string
	harm harness.Harm
}

// msrFamily is a family of MSRs.
type msrFamily struct {
	spans []span
	family
}

func msrs(name string, harm harness.Harm, spans ...span) msrFamily {
	return msrFamily{spans, family{name, harm}}
}

func one(index uint32) span { return span{index, index} }

var mtrrs = []span{{0x200, 0x26f}, one(0x2ff)}

const decodeConfig = 0xc0011029

// onlyStored overrides msrFamilies on KVM and TCG. See kvm_mtrr_set_msr and msr_decfg in Linux's arch/x86/kvm.
var onlyStored = []msrFamily{
	msrs("MTRRs", harness.Note("The guest reads other MTRRs. This hypervisor only stores them, so memory is cached as before."), mtrrs...),
	msrs("DE_CFG", harness.Note("The guest reads another DE_CFG. This hypervisor only stores it, so LFENCE works as before."), one(decodeConfig)),
	msrs("MISC_ENABLE", harness.Note("The guest reads another MISC_ENABLE. This hypervisor only stores it, so string instructions are as fast as before."), one(miscEnable)),
}

var (
	lostMitigation = harness.Major("The guest loses a defence against speculative execution, and does not know it.")
	lostEntry      = harness.Critical("The guest crashes when it next enters its kernel.")
	lostNesting    = harness.Minor("The guest cannot run guests of its own.")
	lostState      = harness.Critical("The guest faults when it next loads a thread's extended state.")
)

// msrFamilies is searched in order. The comments name the part of Linux that relies on a register.
var msrFamilies = []msrFamily{
	// syscall_init, which runs once for each CPU.
	msrs("EFER", lostEntry, one(0xc0000080)),
	msrs("STAR", lostEntry, one(0xc0000081)),
	msrs("LSTAR", lostEntry, one(0xc0000082)),
	msrs("SFMASK", lostEntry, one(0xc0000084)),
	msrs("CSTAR", harness.Critical("The guest crashes at a 32-bit program's system call."), one(0xc0000083)),
	msrs("SYSENTER", harness.Critical("The guest crashes at a 32-bit program's system call."), span{0x174, 0x176}),
	msrs("FS_BASE and GS_BASE", lostEntry, span{0xc0000100, 0xc0000102}),
	msrs("FRED", lostEntry, span{0x1cc, 0x1d4}),
	// paranoid_entry finds its per-CPU data by RDPID.
	msrs("TSC_AUX", harness.Critical("Programs get a wrong CPU number, and an NMI runs on another CPU's data."), one(msrTSCAux)),
	msrs("XSS", lostState, one(0xda0)),
	msrs("XFD", lostState, span{0x1c4, 0x1c5}),
	msrs("CET", harness.Critical("Programs with a shadow stack crash, and the kernel's branch tracking is off."), span{0x6a0, 0x6a8}),

	// x86_spec_ctrl_setup_ap writes once, and update_spec_ctrl_cond trusts its own copy.
	msrs("SPEC_CTRL", lostMitigation, one(specCtrl)),
	msrs("VIRT_SPEC_CTRL", lostMitigation, one(virtSpecCtrl)),
	msrs("TSX_CTRL", lostMitigation, one(tsxCtrl)),
	msrs("MCU_OPT_CTRL", lostMitigation, one(0x123)),
	msrs("ARCH_CAPABILITIES", lostMitigation, one(archCapabilities)),
	msrs("DE_CFG", lostMitigation, one(decodeConfig)),
	msrs("MTRRs", harness.Major("Memory gets another cache type, and the guest may crawl."), mtrrs...),
	// tsc_verify_tsc_adjust writes the old value back, which moves the TSC.
	msrs("TSC_ADJUST", harness.Major("The guest's TSC jumps."), one(0x3b)),
	msrs("PAT", harness.Minor("Write-combined mappings of device memory get another cache type."), one(0x277)),
	msrs("machine-check registers", harness.Minor("The guest is not told of memory errors."), span{0x179, 0x17b}, span{0x280, 0x29f}, span{0x400, 0x47f}),
	msrs("HWCR", harness.Minor("The guest cannot inject machine checks, and may warn about its TSC."), one(0xc0010015)),
	msrs("MISC_ENABLE", harness.Minor("String instructions may become slow."), one(miscEnable)),
	msrs("MISC_FEATURES_ENABLES", harness.Minor("CPUID stops faulting for a program that asked for that."), one(0x140)),
	msrs("DEBUGCTL", lostDebugging, one(0x1d9)),
	msrs("FEAT_CTL", lostNesting, one(0x3a)),
	msrs("VM_CR", lostNesting, one(0xc0010114)),
	msrs("VM_HSAVE_PA", lostNesting, one(0xc0010117)),
	msrs("TSC_RATIO", lostNesting, one(0xc0000104)),
	msrs("the microcode revision", harness.Note("The guest reads another microcode revision."), one(0x8b)),

	msrs("APIC_BASE", lostInterrupts, one(0x1b)),
	msrs("the APIC's task priority", harness.Minor("Vectors that the guest had blocked arrive. Linux blocks none that it uses."), one(taskPriority)),
	msrs("the APIC's thermal, counter, LINT and error vectors", harness.Minor("Profiling, external NMIs and error reports stop."), span{0x833, 0x837}),
	msrs("the APIC's timer divider", harness.Major("Without the TSC-deadline mode, timers run at another rate."), one(0x83e)),
	msrs("the APIC's pending interrupts", lostInterrupts, span{0x820, 0x827}),
	msrs("APIC registers", lostInterrupts, span{0x800, 0x83f}),

	// See https://docs.kernel.org/virt/kvm/x86/msr.html. kvm_get_wallclock writes its MSR before each use.
	msrs("KVM_WALL_CLOCK", harness.Note("The guest reads another address, which Linux sets anew for each use."), one(0x11), one(0x4b564d00)),
	msrs("KVM_SYSTEM_TIME", harness.Major("kvm-clock is no longer updated, so it jumps or drifts."), one(0x12), one(0x4b564d01)),
	msrs("KVM_ASYNC_PF_EN", harness.Minor("A whole VP waits while the host pages memory in."), one(0x4b564d02)),
	msrs("KVM_STEAL_TIME", harness.Major("Steal time stops, and a VP that was marked as preempted stays so."), one(0x4b564d03)),
	msrs("KVM_PV_EOI_EN", harness.Minor("Each interrupt costs one more exit."), one(0x4b564d04)),
	msrs("KVM_POLL_CONTROL", harness.Minor("The host polls for an idle VP, although the guest does so itself."), one(0x4b564d05)),
	msrs("KVM_ASYNC_PF_INT", harness.Critical("A task that waits for the host to page memory in is never woken."), one(0x4b564d06)),
	msrs("Hyper-V's registers", harness.Major("Hypercalls, clocks or timers that the guest had set up may stop."), span{0x40000000, 0x400000ff}),
}

var (
	unknownMSRs = family{"other MSRs", harness.Major("The guest runs with an MSR that is not known to be harmless at another value.")}
	cpuidLeaves = family{"CPUID", harness.Major("Programs find other features than their kernel has set up, or than they found before.")}
)

func msrFamilyOf(backend string, index uint32) family {
	families := msrFamilies
	if backend == "kvm" || backend == "tcg" {
		families = slices.Concat(onlyStored, families)
	}
	if at := slices.IndexFunc(families, func(f msrFamily) bool { return within(f.spans, index) }); at >= 0 {
		return families[at].family
	}
	return unknownMSRs
}

// namedFamilyOf is for the registers that the probe reads in ring 0, and names itself.
func namedFamilyOf(name string) family {
	switch name {
	case "DR0", "DR1", "DR2", "DR3", "DR6", "DR7":
		return family{"debug registers", lostDebugging}
	case "LDTR", "the limit at the LDT's base":
		return family{"the LDT register", harness.Minor("A program with segments of its own crashes.")}
	}
	return family{"control, segment and general registers", lostData}
}
