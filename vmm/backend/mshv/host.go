package mshv

import (
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

// hiddenFeatures have state that a snapshot does not carry, or do not work here.
var hiddenFeatures = []string{
	// Guests that were offered the first have stalled at boot. The second would move with each restore.
	"tsc_deadline_timer", "tsc_adjust",
	// Nested guests and enclaves.
	"vmx", "smx", "svm", "sgx",
	// Features with MSRs or XSAVE components beyond msrRegisters. AMX goes with xfd.
	"shstk", "ibt", "xfd", "mpx", "pks", "fred", "uintr", "enqcmd", "waitpkg", "lwp",
	// Counters and tracing.
	"pdcm", "dts", "dtes64", "ds_cpl", "intel_pt", "arch_lbr", "arch_perfmon_ext", "perfctr_core", "perfmon_v2", "ibs",
	"aperfmperf", "rdpru",
	// A VP in MWAIT has no activity state.
	"monitor", "mwaitx",
}

const msrMiscEnable = 0x1a0

// msrRegisters gives the hypervisor's name for each MSR that a contract can hold.
var msrRegisters = func() map[uint32]register {
	names := map[uint32]register{
		0x174: 0x80005, 0x175: 0x80007, 0x176: 0x80006, // SYSENTER: the hypervisor has EIP before ESP
		0x277:      0x80004,                                                                // PAT
		0xc0000081: 0x80008, 0xc0000082: 0x80009, 0xc0000083: 0x8000a, 0xc0000084: 0x8000b, // SYSCALL
		0xc0000102: 0x80002,                                 // KERNEL_GS_BASE
		0x2ff:      0x8000e,                                 // default memory type
		0x250:      0x80070, 0x258: 0x80071, 0x259: 0x80072, // fixed MTRRs of 64 and 16 KiB
	}
	for i := range uint32(8) {
		names[0x200+2*i], names[0x201+2*i] = register(0x80010+i), register(0x80040+i) // variable MTRRs
		names[0x268+i] = register(0x80073 + i)                                        // fixed MTRRs of 4 KiB
	}
	for _, msr := range optionalMSRs {
		names[msr.index] = msr.name
	}
	return names
}()

// optionalMSRs depend on the processor and on the hypervisor's version. Where the hypervisor will not
// transfer one, the features that use it are hidden.
var optionalMSRs = []struct {
	index    uint32
	name     register
	features []string
}{
	{0x48, 0x80084, []string{"spec_ctrl", "intel_stibp", "spec_ctrl_ssbd", "amd_ibrs", "amd_stibp", "amd_ssbd", "amd_psfd"}},
	{0x122, 0x80088, nil}, // TSX_CTRL
	{msrMiscEnable, 0x800a0, nil},
	{0x1d9, 0x8007d, nil}, // DEBUGCTL
	{0xda0, 0x8008b, []string{"xsaves"}},
	{0xc0000103, 0x8007b, []string{"rdtscp", "rdpid"}},
	{0xc001011f, 0x80086, []string{"virt_ssbd"}},
}

// probeCPU needs a scratch VP, since the device itself answers no questions. It sets h.native.
func (h *hypervisor) probeCPU() (cpu contract.CPU, err error) {
	code, err := allocate(pageSize)
	if err != nil {
		return cpu, err
	}
	defer func() { err = errors.Join(err, unix.Munmap(code)) }()
	p, err := h.newPartition(backend.Config{VPs: 1})
	if err != nil {
		return cpu, err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	v, err := p.addVP(0)
	if err != nil {
		return cpu, err
	}
	if h.native, err = v.nativeCPUID(code); err != nil {
		return cpu, err
	}
	cpu.Leaves, cpu.MSRs = guestLeaves(slices.Clone(h.native)), slices.Sorted(maps.Keys(msrRegisters))
	if cpu.TSCKilohertz, cpu.APICKilohertz, err = v.rates(); err != nil {
		return cpu, err
	}
	if cpu, err = v.dropUnusableMSRs(cpu); err != nil {
		return cpu, err
	}
	if cpu, err = cpu.Without(hiddenFeatures...); err != nil {
		return cpu, err
	}
	return cpu, cpu.Validate()
}

func guestLeaves(leaves []contract.Leaf) []contract.Leaf {
	const leafCounters, leafEncryption, underHypervisor = 0xa, 0x8000001f, 1 << 31
	for i := range leaves {
		l := &leaves[i]
		for _, r := range leafRanges {
			if l.Function == r.first && r.first != leafHypervisor {
				l.EAX = min(l.EAX, r.last)
			}
		}
		switch l.Function {
		case leafBasic:
			l.ECX |= underHypervisor
		case leafCounters, leafEncryption:
			*l = contract.Leaf{Function: l.Function}
		}
	}
	return contract.Normalize(leaves)
}

func (v *vp) rates() (tscKilohertz, apicKilohertz uint64, err error) {
	tsc, err := v.partition.property(propertyTSCFrequency)
	if err != nil {
		return 0, 0, err
	}
	// The public headers lack this property, but have a register for the same rate.
	apic, err := v.partition.property(propertyAPICFrequency)
	if isRefusal(err) {
		apic, err = v.getOne(regAPICFrequency)
	}
	return (tsc + 500) / 1000, (apic + 500) / 1000, err
}

func (v *vp) dropUnusableMSRs(cpu contract.CPU) (contract.CPU, error) {
	present := cpu.Features()
	var hidden []string
	for _, msr := range optionalMSRs {
		offered := msr.features == nil || slices.ContainsFunc(msr.features, func(f string) bool { return slices.Contains(present, f) })
		if offered && (msr.index != msrMiscEnable || cpu.Vendor() == "GenuineIntel") {
			current, err := v.getOne(msr.name)
			if err == nil {
				err = v.set(assign(msr.name, current))
			}
			if err == nil {
				continue
			}
			if !isRefusal(err) {
				return cpu, err
			}
		}
		hidden = append(hidden, msr.features...)
		cpu.MSRs = slices.DeleteFunc(cpu.MSRs, func(index uint32) bool { return index == msr.index })
	}
	return cpu.Without(hidden...)
}
