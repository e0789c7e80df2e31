package observer

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"
)

// archState is the part of the interposer that arm64 uses.
type archState struct {
	// hostISAR0 is what KVM really has in that register.
	hostISAR0 uint64
	latest    latestVM
}

// setResult sets what the thread's system call returns. With skip, the kernel does not make the call.
func (t thread) setResult(result int64, skip bool) error {
	if skip {
		const systemCall = 0x404 // NT_ARM_SYSTEM_CALL, of which the kernel reads only the number
		if err := unix.PtraceSetRegSetArm64(int(t), systemCall, &unix.PtraceRegsArm64{Regs: [31]uint64{^uint64(0)}}); err != nil {
			return err
		}
	}
	return t.setArgument(0, uint64(result))
}

// setArgument changes an argument of the thread's system call.
func (t thread) setArgument(index int, value uint64) error {
	var regs unix.PtraceRegs
	if err := unix.PtraceGetRegs(int(t), &regs); err != nil {
		return err
	}
	regs.Regs[index] = value
	return unix.PtraceSetRegs(int(t), &regs)
}

// legacyFileCalls is empty, since arm64 has only the calls that take a directory.
var legacyFileCalls map[uint32]fileCall

// onlyPairsClocks says whether Host.Clocks is the only reason to stop a request. Any read may be that of the counter.
func (h Host) onlyPairsClocks(request Request) bool {
	return request.Effect == Saves && len(h.Without) == 0
}

// oneRegister is struct kvm_one_reg.
type oneRegister struct{ ID, Address uint64 }

// register is zero unless the call is about one.
func (p *pending) register() (r oneRegister) {
	if p.Subject == "register" {
		p.ok(p.read(p.argument, &r))
	}
	return r
}

// deviceAttribute is struct kvm_device_attr. See https://docs.kernel.org/virt/kvm/devices/arm-vgic-v3.html.
type deviceAttribute struct {
	_, Group, Offset, Affinity uint32
	Address                    uint64
}

// attribute is zero unless the call is about one.
func (p *pending) attribute() (a deviceAttribute) {
	if p.request.Subject == "attr" {
		p.ok(p.read(p.argument, &a))
	}
	return a
}

// The groups of KVM_DEV_ARM_VGIC_GRP that hold a VP's state.
const redistributor, cpuInterface = 5, 6

// classify gives a call its Part. An attribute that holds no state only configures.
func (p *pending) classify() {
	const control, initialize = 4, 0
	gic := map[uint32]string{1: "GIC distributor", redistributor: "GIC redistributor", cpuInterface: "GIC CPU interface", 7: "GIC levels", 8: "GIC ITS"}
	switch attr := p.attribute(); {
	case p.Subject == "register":
		// These are the bits of KVM_REG_ARM_COPROC_MASK.
		p.Part = cmp.Or(map[uint64]string{0x10: "core", 0x13: "system", 0x15: "SVE"}[p.register().ID>>16&0xfff], "firmware")
	case p.Subject != "attr":
	case p.VP == NoVP && gic[attr.Group] != "":
		p.Part = gic[attr.Group]
	case p.VP == NoVP && attr.Group == control && attr.Offset != initialize:
		p.Part = "GIC tables"
	default:
		p.Effect = ""
	}
}

// systemRegister is ARM64_SYS_REG of <asm/kvm.h>.
func systemRegister(op0, op1, crn, crm, op2 uint64) uint64 {
	return 0x6030_0000_0013_0000 | op0<<14 | op1<<11 | crn<<7 | crm<<3 | op2
}

var (
	isar0 = systemRegister(3, 0, 0, 6, 0) // ID_AA64ISAR0_EL1
	// counter is KVM_REG_ARM_TIMER_CNT, which KVM's ABI gives the encoding of CNTV_CVAL_EL0.
	counter = systemRegister(3, 3, 14, 3, 2)
)

// isar0Fields has the first bit of each feature that Host.Without can name.
var isar0Fields = map[string]int{"aes": 4, "crc32": 16, "atomics": 20, "asimddp": 44}

// hide applies Host.Without and Host.Tamper to a call.
func (h Host) hide(p *pending) {
	if len(h.Without) == 0 && h.Tamper == "" {
		return
	}
	r := p.register()
	if r.ID == isar0 && len(h.Without) > 0 {
		h.hideFeatures(p, r.Address)
	}
	h.Tamper.apply(p, r)
}

// hideFeatures does as the KVM of a lesser host: it reads without the features, and refuses a value that has one.
func (h Host) hideFeatures(p *pending, address uint64) {
	var hidden, value uint64
	for _, name := range h.Without {
		first, known := isar0Fields[name]
		if !known {
			p.ok(fmt.Errorf("unknown CPU feature %q", name))
		}
		hidden |= 0xf << first
	}
	switch {
	case p.Effect == Saves:
		p.onSuccess(func() { _ = p.ok(p.read(address, &p.kvm.hostISAR0)) && p.ok(p.write(address, p.kvm.hostISAR0&^hidden)) })
	case !p.ok(p.read(address, &value)):
	case value&hidden != 0:
		p.then(func(result *int64) { *result = -int64(unix.EINVAL) })
	default:
		// Before Linux 6.7, KVM takes only its own value.
		p.replace(address, value, value|p.kvm.hostISAR0&hidden)
	}
}

// work names the parts of what a call does.
func (p *pending) work() map[string]bool {
	attr := p.attribute()
	return map[string]bool{fmt.Sprint(p.Name, p.register().ID, attr.Group, attr.Offset, attr.Affinity): true}
}

// watchClocks records each write of the counter, and applies Faults.FailCounter. KVM has one counter for a whole VM.
func (w *watch) watchClocks(p *pending) {
	if !p.kvm.host.Clocks || p.Effect != Loads || p.Subject != "clock" && p.register().ID != counter {
		return
	}
	call := p.Call
	if call.Late = len(w.Entered) > 0; len(w.Clocks.Sets) < mostCalls {
		w.Clocks.Sets = append(w.Clocks.Sets, call)
	}
	if w.FailCounter {
		w.Failed = true
		p.then(func(result *int64) { *result = -int64(ErrInjected) })
	}
}

// These are about the TSC and the local APIC.
func (*watch) noteClockSet(*pending)    {}
func (*watch) readOffset(*pending) bool { return false }
func (*watch) expireTimer(*pending)     {}
func (*watch) keepOut(*pending)         {}
