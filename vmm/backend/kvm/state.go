package kvm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
)

// The header of an XSAVE area.
const (
	xsavePresent   = 512
	xsaveCompacted = 520
	xsaveHeaderEnd = 576
	x87AndSSE      = 0b11
)

// registers is a VP's state in KVM's own structures.
type registers struct {
	mp      abi.MPState
	events  abi.Events
	general abi.Regs
	special abi.SRegs2
	debug   abi.DebugRegs
	xcrs    abi.XCRs
	apic    abi.LAPIC
}

// step is one ioctl of a save or a load.
type step struct {
	request abi.Request
	data    []byte
}

func (v *vp) perform(steps ...step) error {
	for _, s := range steps {
		if _, err := v.file.Exchange(s.request, s.data); err != nil {
			return err
		}
	}
	return nil
}

// Save reads in this order, because the first two reads change the VP:
//
//  1. The MP state. KVM first takes a waiting INIT or start-up IPI, which rewrites most registers.
//  2. Events. KVM first moves a pending exception's payload to CR2 or DR6. Payloads are left disabled for
//     that reason: the exception is then whole in the portable state.
//  3. Everything else, in any order.
func (v *vp) Save() (*backend.VPState, error) {
	p := v.partition
	r := &registers{}
	xsave := step{abi.GetXSAVE, make([]byte, p.capabilities.xsaveSize())}
	if p.capabilities.xsave2Size != 0 {
		xsave.request = abi.GetXSAVE2
	}
	steps := []step{
		{abi.GetMPState, abi.Bytes(&r.mp)},
		{abi.GetVCPUEvents, abi.Bytes(&r.events)},
		{abi.GetRegs, abi.Bytes(&r.general)},
		{abi.GetSRegs2, abi.Bytes(&r.special)},
		{abi.GetDebugRegs, abi.Bytes(&r.debug)},
		{abi.GetLAPIC, abi.Bytes(&r.apic)},
		xsave,
	}
	if p.cpu.XCR0() != 0 {
		steps = append(steps, step{abi.GetXCRs, abi.Bytes(&r.xcrs)})
	}
	if err := v.perform(steps...); err != nil {
		return nil, err
	}
	msrs := indexed(p.cpu.MSRs)
	if err := v.transferMSRs(abi.GetMSRs, msrs); err != nil {
		return nil, err
	}

	state, own := &backend.VPState{}, &private{}
	if err := r.export(&state.Portable, &own.privateHeader); err != nil {
		return nil, err
	}
	// Some kernels mark components that the host has and the guest does not, then refuse them on load.
	area := xsave.data[:min(p.cpu.XSAVESize(), len(xsave.data))]
	present := binary.LittleEndian.Uint64(area[xsavePresent:])
	binary.LittleEndian.PutUint64(area[xsavePresent:], present&(p.cpu.XCR0()|x87AndSSE))
	state.Portable.XSAVE = area
	for _, msr := range msrs {
		if within(paravirtualMSRs, msr.Index) {
			own.msrs = append(own.msrs, msr)
		} else {
			state.Portable.MSRs = append(state.Portable.MSRs, msr)
		}
	}
	var err error
	if state.Private, err = own.encode(); err != nil {
		return nil, err
	}
	return state, nil
}

// Load needs guest memory to be mapped, because paravirtual MSRs point into it. It writes in this order:
//
//  1. XCR0.
//  2. Special registers. They set the APIC's mode, by which step 4 is read, and may make VP 0 runnable.
//  3. General registers, which cancel a pending exception; the XSAVE area; debug registers.
//  4. The local APIC. It replaces the priority that CR8 set, and disarms the TSC deadline.
//  5. The MP state, after step 2.
//  6. Events, after step 3.
//  7. MSRs, some of which KVM accepts only with the APIC in place.
//
// The TSC and then its deadline follow, in the clock sequence.
func (v *vp) Load(state *backend.VPState) error {
	own, err := decodePrivate(state.Private)
	if err != nil {
		return err
	}
	portable, r := &state.Portable, &registers{}
	if err := errors.Join(v.checkXSAVE(portable.XSAVE), v.checkMSRs(portable.MSRs, own.msrs),
		r.adopt(portable, &own.privateHeader)); err != nil {
		return err
	}
	// KVM copies its own size, whatever the contract's is.
	xsave := make([]byte, v.partition.capabilities.xsaveSize())
	copy(xsave, portable.XSAVE)

	if err = v.setXCR0(portable.XCR0); err == nil {
		err = v.perform(
			step{abi.SetSRegs2, abi.Bytes(&r.special)},
			step{abi.SetRegs, abi.Bytes(&r.general)},
			step{abi.SetXSAVE, xsave},
			step{abi.SetDebugRegs, abi.Bytes(&r.debug)},
			step{abi.SetLAPIC, abi.Bytes(&r.apic)},
			step{abi.SetMPState, abi.Bytes(&r.mp)},
			step{abi.SetVCPUEvents, abi.Bytes(&r.events)},
		)
	}
	if errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("%w: %w", backend.ErrUnsupportedState, err)
	} else if err != nil {
		return err
	}
	return v.transferMSRs(abi.SetMSRs, slices.Concat(portable.MSRs, own.msrs))
}

func (v *vp) checkXSAVE(area []byte) error {
	cpu := v.partition.cpu
	if len(area) != cpu.XSAVESize() || len(area) > v.partition.capabilities.xsaveSize() {
		return unsupported("the XSAVE area has %d bytes; the contract's has %d and KVM takes up to %d",
			len(area), cpu.XSAVESize(), v.partition.capabilities.xsaveSize())
	}
	if slices.Max(area[xsaveCompacted:xsaveHeaderEnd]) != 0 {
		return unsupported("the XSAVE area is not in the standard form")
	}
	if extra := binary.LittleEndian.Uint64(area[xsavePresent:]) &^ (cpu.XCR0() | x87AndSSE); extra != 0 {
		return unsupported("XSAVE components %#x are outside the contract", extra)
	}
	return nil
}

func (v *vp) checkMSRs(portable, own []backend.MSR) error {
	for i, msr := range slices.Concat(portable, own) {
		_, promised := slices.BinarySearch(v.partition.cpu.MSRs, msr.Index)
		if !promised || within(unsavedMSRs, msr.Index) || i < len(portable) && within(paravirtualMSRs, msr.Index) {
			return unsupported("MSR %#x does not belong in this VP's state", msr.Index)
		}
		// KVM takes any value here, but a guest that believes in an immunity drops its mitigation. Two of
		// the bits warn of a weakness instead.
		const weaknesses = 1<<2 | 1<<19
		if lacking := msr.Value &^ v.partition.offer.archCapabilities &^ weaknesses; msr.Index == msrArchCapabilities && lacking != 0 {
			return unsupported("this host lacks bits %#x of MSR 0x10a, IA32_ARCH_CAPABILITIES; boot the guest with a CPU profile", lacking)
		}
	}
	return nil
}
