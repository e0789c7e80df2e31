package kvm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

const (
	// maxVPs is what an MSI's 8-bit destination can address, the broadcast ID aside.
	maxVPs = 255
	// apicKilohertz is KVM's APIC bus, which ticks once a nanosecond.
	apicKilohertz = 1_000_000
	// tileDataComponent is the XSAVE component of AMX's registers.
	tileDataComponent = 18
)

// offer is what the probe learned about this host.
type offer struct {
	host contract.Host
	// archCapabilities is the host's IA32_ARCH_CAPABILITIES as a guest sees it.
	archCapabilities uint64
}

func (h *hypervisor) Host() (contract.Host, error) {
	o, err := h.probed()
	if err != nil {
		return contract.Host{}, err
	}
	host := o.host
	host.CPU.Leaves, host.CPU.MSRs = slices.Clone(host.CPU.Leaves), slices.Clone(host.CPU.MSRs)
	return host, nil
}

func (h *hypervisor) probed() (*offer, error) {
	h.probing.Lock()
	defer h.probing.Unlock()
	if h.offer == nil {
		o, err := h.probe()
		if err != nil {
			return nil, fmt.Errorf("ask KVM what a guest can have: %w", err)
		}
		h.offer = o
	}
	return h.offer, nil
}

// probe needs a scratch vCPU, because only one of those shows the TSC's rate and which MSRs work.
func (h *hypervisor) probe() (_ *offer, err error) {
	supported := &abi.CPUID{}
	supported.NEnt = uint32(len(supported.Entries))
	listed := &abi.MSRList{}
	listed.NMSRs = uint32(len(listed.Indices))
	if err := h.withSystem(func(system abi.File) error {
		return cmp.Or(abi.Transfer(system, abi.GetSupportedCPUID, supported), abi.Transfer(system, abi.GetMSRIndexList, listed))
	}); err != nil {
		return nil, err
	}
	cpu, err := guestCPU(supported.Entries[:supported.NEnt], candidateMSRs(listed.Indices[:listed.NMSRs]), h.capabilities)
	if err != nil {
		return nil, err
	}

	// With both rates at zero, the scratch vCPU keeps the host's.
	scratch, err := h.newPartition(backend.Config{CPU: cpu, VPs: 1}, &offer{})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, h.discard(scratch)) }()
	v, err := scratch.newVP(0)
	if err != nil {
		return nil, err
	}
	if err := v.checkTSCOffset(); err != nil {
		return nil, err
	}
	rate, err := v.file.Call(abi.GetTSCKHz, 0)
	if err != nil {
		return nil, err
	}
	cpu.TSCKilohertz, cpu.APICKilohertz = uint64(rate), apicKilohertz

	working, err := v.roundTrippingMSRs(cpu.MSRs)
	if err != nil {
		return nil, err
	}
	o := &offer{}
	cpu.MSRs = nil
	for _, msr := range working {
		cpu.MSRs = append(cpu.MSRs, msr.Index)
		if msr.Index == msrArchCapabilities {
			o.archCapabilities = msr.Value
		}
	}
	o.host = contract.Host{
		CPU:       cpu,
		MaxVPs:    min(cmp.Or(h.capabilities.maxVCPUs, h.capabilities.recommendedVCPUs, 1), maxVPs),
		ScalesTSC: h.capabilities.tscControl != 0,
	}
	return o, cpu.Validate()
}

// checkTSCOffset finds a host whose kernel has marked its TSC unstable. KVM then rewrites the offset at each ioctl.
func (v *vp) checkTSCOffset() error {
	first, err := v.TSCBase()
	if err != nil {
		return fmt.Errorf("this KVM has no TSC offset attribute (%w); %s", err, newerLinux)
	}
	second, err := v.TSCBase()
	if err == nil && second != first {
		return errors.New("this host's kernel has marked its TSC unstable, so KVM cannot keep a guest's clocks; `dmesg | grep -i tsc` says why. " +
			"If the host is a VM, give it an invariant TSC (in QEMU, -cpu host,+invtsc), or boot it with tsc=reliable")
	}
	return err
}

// discard closes the scratch partition without waiting for the kernel, which takes tens of milliseconds
// to destroy a VM when its last reference goes. That reference is left to be the vCPU's mapping, which
// vanishes from the process at once.
func (h *hypervisor) discard(scratch *partition) error {
	v := scratch.vps[0]
	if v == nil {
		return scratch.Close()
	}
	last := v.shared
	v.shared = nil
	err := scratch.Close()
	started := make(chan struct{})
	h.discarding.Go(func() error {
		close(started)
		return unix.Munmap(last)
	})
	<-started
	return err
}

// hiddenFeatures have state that a snapshot could not carry.
var hiddenFeatures = []string{
	// Nested guests, enclaves, and the shadow-stack pointer, which is no MSR.
	"vmx", "smx", "svm", "sgx", "shstk", "ibt",
	// Performance counters and tracing.
	"pdcm", "dts", "dtes64", "ds_cpl", "intel_pt", "arch_lbr", "arch_perfmon_ext", "perfctr_core", "perfmon_v2", "ibs",
	// KVM holds outstanding page faults and early wake-ups where no ioctl reads them. It counts stolen time
	// for each host thread, and a VP does not keep its thread from one Run to the next.
	"kvm_async_pf", "kvm_pv_unhalt", "kvm_steal_time",
}

// guestCPU turns what KVM supports into what the backend offers, apart from the clock rates.
func guestCPU(supported []abi.CPUIDEntry, msrs []uint32, c capabilities) (contract.CPU, error) {
	const (
		leafBasic, leafPMU, leafEncryption = 0x1, 0xa, 0x8000001f
		x2APIC, tscDeadline, virtualized   = 1 << 21, 1 << 24, 1 << 31
	)
	var leaves []contract.Leaf
	for _, e := range supported {
		leaf := contract.Leaf{Function: e.Function, Index: e.Index, Indexed: e.Flags&abi.CPUIDSignificantIndex != 0}
		if e.Function != leafPMU && e.Function != leafEncryption {
			leaf.EAX, leaf.EBX, leaf.ECX, leaf.EDX = e.EAX, e.EBX, e.ECX, e.EDX
		}
		if e.Function == leafBasic {
			// KVM emulates these, but not every version lists them.
			leaf.ECX |= x2APIC | tscDeadline | virtualized
		}
		leaves = append(leaves, leaf)
	}
	cpu := contract.CPU{Leaves: contract.Normalize(leaves), MSRs: msrs}

	hidden := slices.Clone(hiddenFeatures)
	if c.tscDeadline == 0 {
		hidden = append(hidden, "tsc_deadline_timer")
	}
	if c.xcrs == 0 {
		hidden = append(hidden, "xsave")
	}
	// KVM lists AMX even when this process may not use it, and tiles do not fit the old XSAVE ioctl.
	if cpu.XCR0()>>tileDataComponent&1 == 0 || c.xsave2Size == 0 {
		hidden = append(hidden, "amx_tile")
	}
	// KVM accepts the MSRs of these features even where it cannot offer them. Hiding them drops the MSRs.
	present := cpu.Features()
	for _, feature := range []string{"xsaves", "xfd", "mpx", "waitpkg", "tsc_adjust", "arch_capabilities", "virt_ssbd", "osvw"} {
		if !slices.Contains(present, feature) {
			hidden = append(hidden, feature)
		}
	}
	cpu, err := cpu.Without(hidden...)
	if err == nil && cpu.XSAVESize() > c.xsaveSize() {
		err = fmt.Errorf("a guest's XSAVE area has %d bytes and KVM saves only %d", cpu.XSAVESize(), c.xsaveSize())
	}
	return cpu, err
}
