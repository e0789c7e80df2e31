package observer

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

type archState struct{} //nolint:unused // Only arm64 has any.

func (*pending) classify() {}

// setResult sets what the thread's system call returns. With skip, the kernel does not make the call.
func (t thread) setResult(result int64, skip bool) error {
	var regs unix.PtraceRegs
	if err := unix.PtraceGetRegs(int(t), &regs); err != nil {
		return err
	}
	if regs.Rax = uint64(result); skip {
		regs.Orig_rax = ^uint64(0) // See SECCOMP_RET_TRACE in seccomp(2).
	}
	return unix.PtraceSetRegs(int(t), &regs)
}

// setArgument changes an argument of the thread's system call.
func (t thread) setArgument(index int, value uint64) error {
	var regs unix.PtraceRegs
	if err := unix.PtraceGetRegs(int(t), &regs); err != nil {
		return err
	}
	*[...]*uint64{&regs.Rdi, &regs.Rsi, &regs.Rdx, &regs.R10, &regs.R8, &regs.R9}[index] = value
	return unix.PtraceSetRegs(int(t), &regs)
}

// legacyFileCalls are those that newer architectures lack.
var legacyFileCalls = map[uint32]fileCall{
	unix.SYS_OPEN:   {Open, absent, 0, absent},
	unix.SYS_CREAT:  {Open, absent, 0, absent},
	unix.SYS_MKDIR:  {Mkdir, absent, 0, absent},
	unix.SYS_LINK:   {Link, absent, 1, absent},
	unix.SYS_RENAME: {Rename, absent, 1, absent},
}

// onlyPairsClocks says whether Host.Clocks is the only reason to stop a request.
func (h Host) onlyPairsClocks(request Request) bool {
	// A missing MSR must be missing for a read too.
	return request.Subject == "clock" || request.Name == "KVM_GET_MSRS" && h.WithoutMSR == 0
}

// hide applies Host.Without and Host.WithoutMSR to a call.
func (h Host) hide(p *pending) {
	switch {
	case p.Name == "KVM_GET_SUPPORTED_CPUID" && len(h.Without) > 0:
		p.onSuccess(func() { h.hideFeatures(p) })
	case p.Name == "KVM_GET_MSR_INDEX_LIST" && h.WithoutMSR != 0:
		p.onSuccess(func() { h.unlistMSR(p) })
	case p.Subject == "msr" && h.WithoutMSR != 0:
		// KVM stops at the first MSR that it lacks, and returns how many came before.
		entries := p.msrs()
		if at := slices.IndexFunc(entries, func(e msrEntry) bool { return e.Index == h.WithoutMSR }); at >= 0 {
			p.replace(p.argument, uint32(len(entries)), uint32(at))
		}
	}
}

// work names the parts of what a call does.
func (p *pending) work() map[string]bool {
	parts := map[string]bool{}
	switch p.Subject {
	case "":
		parts[p.Name] = true
	case "msr":
		for _, entry := range p.msrs() {
			parts[fmt.Sprint("msr ", entry.Index)] = true
		}
	case "irqchip":
		var chip uint32 // chip_id in struct kvm_irqchip
		p.ok(p.read(p.argument, &chip))
		parts[fmt.Sprint("irqchip ", chip)] = true
	default:
		parts[p.Subject] = true
	}
	return parts
}
