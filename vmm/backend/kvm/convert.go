package kvm

import (
	"fmt"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
)

// wordPairs ties each 64-bit register in KVM's structures to its portable place, for both directions.
func (r *registers) wordPairs(p *backend.Portable) [][2]*uint64 {
	g, s := &r.general, &r.special
	pairs := [][2]*uint64{
		{&g.RIP, &p.General.RIP}, {&g.RFLAGS, &p.General.RFLAGS},
		{&s.CR0, &p.Control.CR0}, {&s.CR2, &p.Control.CR2}, {&s.CR3, &p.Control.CR3}, {&s.CR4, &p.Control.CR4},
		{&s.CR8, &p.Control.CR8}, {&s.EFER, &p.Control.EFER}, {&s.APICBase, &p.Control.APICBase},
		{&r.debug.DR6, &p.Debug.DR6}, {&r.debug.DR7, &p.Debug.DR7},
	}
	for i, register := range [...]*uint64{
		&g.RAX, &g.RCX, &g.RDX, &g.RBX, &g.RSP, &g.RBP, &g.RSI, &g.RDI,
		&g.R8, &g.R9, &g.R10, &g.R11, &g.R12, &g.R13, &g.R14, &g.R15,
	} {
		pairs = append(pairs, [2]*uint64{register, &p.General.Registers[i]})
	}
	return pairs
}

func (r *registers) segmentPairs(p *backend.Segments) map[*abi.Segment]*backend.Segment {
	s := &r.special
	return map[*abi.Segment]*backend.Segment{
		&s.ES: &p.ES, &s.CS: &p.CS, &s.SS: &p.SS, &s.DS: &p.DS, &s.FS: &p.FS, &s.GS: &p.GS, &s.LDT: &p.LDT, &s.TR: &p.TR,
	}
}

// export fills in everything but the XSAVE area and the MSRs.
func (r *registers) export(p *backend.Portable, own *privateHeader) error {
	for _, pair := range r.wordPairs(p) {
		*pair[1] = *pair[0]
	}
	for from, to := range r.segmentPairs(&p.Segments) {
		*to = exportSegment(*from)
	}
	p.Segments.GDT = backend.Table{Base: r.special.GDT.Base, Limit: r.special.GDT.Limit}
	p.Segments.IDT = backend.Table{Base: r.special.IDT.Base, Limit: r.special.IDT.Limit}
	p.Debug.Address = r.debug.DB
	// x87 is always enabled, even on a CPU that has no XCR0 to read.
	p.XCR0 = r.xcrs.XCRs[0].Value | 1
	for i := range p.APIC {
		p.APIC[i] = r.apic.Regs[i][0]
	}
	if r.special.Flags&abi.SRegs2PDPTRsValid != 0 {
		own.set(flagPDPTRs, true)
		own.PDPTRs = r.special.PDPTRs
	}
	p.Events = exportEvents(&r.events, own)

	switch r.mp.MPState {
	case abi.MPRunnable:
		p.Activity = backend.Running
	case abi.MPHalted:
		p.Activity = backend.Halted
	case abi.MPUninitialized, abi.MPInitReceived:
		p.Activity = backend.AwaitingStartup
		own.set(flagInitReceived, r.mp.MPState == abi.MPInitReceived)
	default:
		return fmt.Errorf("KVM reports the unknown MP state %d", r.mp.MPState)
	}
	return nil
}

// adopt is the reverse of export.
func (r *registers) adopt(p *backend.Portable, own *privateHeader) error {
	for _, pair := range r.wordPairs(p) {
		*pair[0] = *pair[1]
	}
	for to, from := range r.segmentPairs(&p.Segments) {
		*to = adoptSegment(*from)
	}
	r.special.GDT = abi.DTable{Base: p.Segments.GDT.Base, Limit: p.Segments.GDT.Limit}
	r.special.IDT = abi.DTable{Base: p.Segments.IDT.Base, Limit: p.Segments.IDT.Limit}
	r.debug.DB = p.Debug.Address
	for i, value := range p.APIC {
		r.apic.Regs[i][0] = value
	}
	if own.has(flagPDPTRs) {
		r.special.Flags, r.special.PDPTRs = abi.SRegs2PDPTRsValid, own.PDPTRs
	}
	r.events = adoptEvents(p, own)

	switch {
	case p.Activity == backend.Running:
		r.mp.MPState = abi.MPRunnable
	case p.Activity == backend.Halted:
		r.mp.MPState = abi.MPHalted
	case p.Activity == backend.AwaitingStartup && own.has(flagInitReceived):
		r.mp.MPState = abi.MPInitReceived
	case p.Activity == backend.AwaitingStartup:
		r.mp.MPState = abi.MPUninitialized
	default:
		return unsupported("the activity %q is unknown", p.Activity)
	}
	return nil
}

func exportSegment(s abi.Segment) backend.Segment {
	field := func(value uint8, shift int) uint16 { return uint16(value) << shift }
	return backend.Segment{
		Base: s.Base, Limit: s.Limit, Selector: s.Selector,
		Attributes: field(s.Type, 0) | field(s.S, 4) | field(s.DPL, 5) | field(s.Present&^s.Unusable, 7) |
			field(s.AVL, 12) | field(s.L, 13) | field(s.DB, 14) | field(s.G, 15),
	}
}

func adoptSegment(s backend.Segment) abi.Segment {
	field := func(shift int, mask uint16) uint8 { return uint8(s.Attributes >> shift & mask) }
	return abi.Segment{
		Base: s.Base, Limit: s.Limit, Selector: s.Selector,
		Type: field(0, 0xf), S: field(4, 1), DPL: field(5, 3), Present: field(7, 1), Unusable: field(7, 1) ^ 1,
		AVL: field(12, 1), L: field(13, 1), DB: field(14, 1), G: field(15, 1),
	}
}

// exportEvents has no software interrupt to carry: KVM leaves RIP on the instruction, which runs again.
func exportEvents(e *abi.Events, own *privateHeader) backend.Events {
	events := backend.Events{
		NMIInjected: e.NMI.Injected != 0, NMIPending: e.NMI.Pending != 0, NMIMasked: e.NMI.Masked != 0,
		InterruptShadow: e.Interrupt.Shadow != 0,
	}
	if e.Exception.Injected != 0 {
		events.Exception = &backend.Exception{Vector: e.Exception.Nr}
		if e.Exception.HasErrorCode != 0 {
			events.Exception.ErrorCode = new(e.Exception.ErrorCode)
		}
	}
	if e.Interrupt.Injected != 0 {
		events.Interrupt = new(e.Interrupt.Nr)
	}
	own.set(flagSecondNMI, e.NMI.Pending > 1)
	own.set(flagShadowFromSS, e.Interrupt.Shadow&abi.ShadowMovSS != 0)
	own.SMI = e.SMI
	return events
}

func adoptEvents(p *backend.Portable, own *privateHeader) abi.Events {
	e := abi.Events{Flags: abi.EventsValidNMIPending | abi.EventsValidShadow | abi.EventsValidSMM, SMI: own.SMI}
	if exception := p.Events.Exception; exception != nil {
		e.Exception.Injected, e.Exception.Nr = 1, exception.Vector
		if exception.ErrorCode != nil {
			e.Exception.HasErrorCode, e.Exception.ErrorCode = 1, *exception.ErrorCode
		}
	}
	if vector := p.Events.Interrupt; vector != nil {
		e.Interrupt.Injected, e.Interrupt.Nr = 1, *vector
	}
	e.NMI.Injected, e.NMI.Masked = bit(p.Events.NMIInjected), bit(p.Events.NMIMasked)
	if p.Events.NMIPending {
		e.NMI.Pending = 1 + bit(own.has(flagSecondNMI))
	}
	if p.Events.InterruptShadow {
		// Intel processors refuse STI's shadow while interrupts are disabled.
		const interruptsEnabled = 1 << 9
		e.Interrupt.Shadow = abi.ShadowSTI
		if own.has(flagShadowFromSS) || p.General.RFLAGS&interruptsEnabled == 0 {
			e.Interrupt.Shadow = abi.ShadowMovSS
		}
	}
	return e
}

func bit(on bool) uint8 {
	if on {
		return 1
	}
	return 0
}
