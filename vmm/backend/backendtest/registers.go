package backendtest

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

func checkSavedRegisters(s *suite) {
	for _, cpu := range s.contracts() {
		m, all := s.patterned(cpu)
		for vp, want := range all {
			got, who := m.save(vp).Portable, describe(cpu, vp)
			s.Equal(want.General, got.General, who)
			s.Equal(want.Segments, got.Segments, who)
			s.Equal(want.Control, got.Control, who)
			s.Equal(want.Debug, got.Debug, who)
			s.Equal(want.XCR0, got.XCR0, "XCR0 of %s", who)
			s.Subset(got.MSRs, want.msrs, "MSRs of %s", who)
			for register, value := range want.apic {
				s.Equal(value, got.APIC[register], "APIC register %#x of %s", register*16, who)
			}
			m.requireXSAVE(got.XSAVE, want.xsave, who)
		}
	}
}

// survey is a payload that stores one reading after another, with the values that they must have.
type survey struct {
	payload
	readings []reading
}

type reading struct {
	name       string
	address    uint64
	want, mask uint64
}

// expect returns the address at which the guest is to store the next reading.
func (v *survey) expect(name string, want, mask uint64) uint64 {
	slot := resultsAddress + uint64(len(v.readings))*slotSize
	v.readings = append(v.readings, reading{name, slot, want, mask})
	return slot
}

const allBits = ^uint64(0)

func (v *survey) expectRAX(name string, want, mask uint64) {
	v.store(v.expect(name, want, mask), backend.RAX)
}

func (v *survey) expectMSR(index uint32, want uint64) {
	v.readMSR(index)
	v.storePair(v.expect(fmt.Sprintf("MSR %#x", index), want, allBits))
}

// expectTable takes SGDT or SIDT, which store a 16-bit limit and then the base.
func (v *survey) expectTable(name string, want backend.Table, store func(address uint64)) {
	store(v.expect(name+"'s limit", uint64(want.Limit), 0xffff))
	store(v.expect(name+"'s base", want.Base, allBits) - 2)
}

// conduct runs the survey on a VP that is at its entry.
func (m *machine) conduct(vp int, v *survey) {
	m.t.Helper()
	v.finish()
	m.install(vp, &v.payload)
	clear(m.memory[eventSlot:])
	m.run(vp, nil)
	var wrong []string
	for _, r := range v.readings {
		if got := m.word(r.address) & r.mask; got != r.want&r.mask {
			wrong = append(wrong, fmt.Sprintf("%s is %#x, not %#x", r.name, got, r.want&r.mask))
		}
	}
	m.Empty(wrong, "as the guest reads them on %s", describe(m.cpu, vp))
}

func checkGuestRegisters(s *suite) {
	for _, cpu := range s.contracts() {
		m, all := s.patterned(cpu)
		for vp, want := range all {
			v := &survey{}
			v.general(want.General, vp)
			v.segments(want.Segments)
			v.control(want.Control, want.Debug)
			for _, msr := range want.msrs {
				v.expectMSR(msr.Index, msr.Value)
			}
			v.apic(want.apic, want.Control.APICBase&x2APICMode != 0)
			if cpu.XCR0() == 0 {
				m.conduct(vp, v)
				continue
			}
			v.set(backend.RCX, 0)
			v.emit(opXGETBV...)
			v.storePair(v.expect("XCR0", want.XCR0, allBits))
			v.xsave(xsaveAddress)
			m.conduct(vp, v)
			m.requireXSAVE(m.memory[xsaveAddress:], want.xsave, describe(cpu, vp))
		}
	}
}

// general comes first, since every other reading uses the general registers.
func (v *survey) general(want backend.General, vp int) {
	for r, value := range want.Registers {
		v.store(v.expect(fmt.Sprintf("general register %d", r), value, allBits), backend.Register(r))
	}
	v.set(backend.RSP, stackTop(vp))
	v.emit(opPUSHFQ...)
	v.emit(opPOPRAX...)
	v.expectRAX("RFLAGS", want.RFLAGS, allBits)
}

func (v *survey) segments(want backend.Segments) {
	for n, segment := range []backend.Segment{want.ES, want.CS, want.SS, want.DS, want.FS, want.GS} {
		v.readSelector(byte(n))
		v.expectRAX(string("ECSDFG"[n])+"S", uint64(segment.Selector), 0xffff)
	}
	v.emit(opSLDT...)
	v.expectRAX("LDTR", uint64(want.LDT.Selector), 0xffff)
	v.emit(opSTR...)
	v.expectRAX("TR", uint64(want.TR.Selector), 0xffff)
	v.expectTable("the GDT", want.GDT, v.storeGDT)
	v.expectTable("the IDT", want.IDT, v.storeIDT)
	const msrFSBase, msrGSBase = 0xc0000100, 0xc0000101
	v.expectMSR(msrFSBase, want.FS.Base)
	v.expectMSR(msrGSBase, want.GS.Base)
}

func (v *survey) control(c backend.Control, d backend.Debug) {
	for n, value := range map[byte]uint64{0: c.CR0, 2: c.CR2, 3: c.CR3, 4: c.CR4, 8: c.CR8} {
		v.readControl(n)
		v.expectRAX(fmt.Sprintf("CR%d", n), value, allBits)
	}
	for n, value := range map[byte]uint64{0: d.Address[0], 1: d.Address[1], 2: d.Address[2], 3: d.Address[3], 6: d.DR6, 7: d.DR7} {
		v.readDebug(n)
		v.expectRAX(fmt.Sprintf("DR%d", n), value, allBits)
	}
	const msrAPICBase, msrEFER = 0x1b, 0xc0000080
	v.expectMSR(msrAPICBase, c.APICBase)
	v.expectMSR(msrEFER, c.EFER)
}

func (v *survey) apic(want map[int]uint32, x2APIC bool) {
	const msrX2APIC = 0x800
	for register, value := range want {
		if x2APIC {
			v.readMSR(msrX2APIC + uint32(register))
		} else {
			v.set(backend.RBX, apicAddress+uint64(register)*16)
			v.emit(opLoadAtRBX[4]...)
		}
		v.expectRAX(fmt.Sprintf("APIC register %#x", register*16), uint64(value), allBits)
	}
}

func checkGuestCPUID(s *suite) {
	const vps = 3
	for _, cpu := range s.contracts() {
		m := s.boot(cpu, slices.Repeat([]*payload{{}}, vps)...).clone()
		for vp := range vps {
			v := &survey{}
			for _, leaf := range cpu.ForVP(vp, vps) {
				v.cpuid(leaf)
			}
			m.conduct(vp, v)
		}
	}
}

func (v *survey) cpuid(leaf contract.Leaf) {
	v.set(backend.RAX, uint64(leaf.Function))
	v.set(backend.RCX, uint64(leaf.Index))
	v.emit(opCPUID...)
	for r, want := range []uint32{backend.RAX: leaf.EAX, backend.RCX: leaf.ECX, backend.RDX: leaf.EDX, backend.RBX: leaf.EBX} {
		// These two sizes follow XCR0.
		if leaf.Function == 0xd && leaf.Index < 2 && backend.Register(r) == backend.RBX {
			continue
		}
		name := fmt.Sprintf("E%cX of CPUID %#x.%d", "ACDB"[r], leaf.Function, leaf.Index)
		v.store(v.expect(name, uint64(want), allBits), backend.Register(r))
	}
}
