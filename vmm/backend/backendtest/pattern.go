package backendtest

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

// patternedVPs is the number of VPs that get a pattern.
const patternedVPs = 3

// pattern is a value that differs in every byte for each VP and salt, bar chance.
func pattern(vp, salt int) uint64 {
	mixed := uint64(salt<<2|vp+1) * 0x9e3779b97f4a7c15
	return (mixed ^ mixed>>29) * 0xd6e8feb86659fd93
}

// address is a pattern that is canonical.
func address(vp, salt int) uint64 { return uint64(int64(pattern(vp, salt)<<16) >> 16) }

const x2APICMode = 1 << 10

// registers is the state that one VP was given.
type registers struct {
	backend.Portable
	msrs  []backend.MSR
	apic  map[int]uint32
	xsave []xsavePart
}

// patterned returns the clone of a machine with other values in every VP, none of them a default.
func (s *suite) patterned(cpu contract.CPU) (*machine, []registers) {
	m := s.boot(cpu, slices.Repeat([]*payload{{}}, patternedVPs)...)
	all := make([]registers, patternedVPs)
	for vp := range all {
		m.edit(vp, func(state *backend.Portable) {
			patternGeneral(state, vp)
			patternControl(state, cpu, vp)
			r := &all[vp]
			r.msrs, r.apic = m.patternMSRs(state, vp), patternAPIC(state, vp)
			r.xsave = xsavePattern(cpu, state.XCR0, vp)
			m.writeXSAVE(state.XSAVE, r.xsave)
			r.Portable = *state
		})
	}
	return m.clone(), all
}

func patternGeneral(state *backend.Portable, vp int) {
	for r := range state.General.Registers {
		state.General.Registers[r] = pattern(vp, r)
	}
	state.General.RFLAGS |= [...]uint64{0x8c1, 0x414, 0x40085}[vp]

	// No payload loads a segment or takes an interrupt with these, so they need no tables behind them.
	s := &state.Segments
	for i, segment := range []*backend.Segment{&s.ES, &s.CS, &s.SS, &s.DS, &s.FS, &s.GS, &s.LDT, &s.TR} {
		segment.Selector = uint16(0x100*(vp+1) + 0x10*i)
		segment.Limit = uint32(pattern(vp, 20+i)) | 0x80000fff
		segment.Attributes |= uint16((vp+i)%2)<<12 | 1<<15
	}
	s.LDT.Attributes |= 0x82
	for i, base := range []*uint64{&s.FS.Base, &s.GS.Base, &s.LDT.Base, &s.TR.Base, &s.GDT.Base, &s.IDT.Base} {
		*base = address(vp, 30+i)
	}
	s.GDT.Limit, s.IDT.Limit = uint16(0x1fff+0x1000*vp), uint16(0x7ff+0x100*vp)

	for i := range state.Debug.Address {
		state.Debug.Address[i] = address(vp, 40+i)
	}
	// Each VP has another breakpoint hit, and another described but not enabled.
	state.Debug.DR6 = 0xffff0ff0 | 1<<vp
	state.Debug.DR7 = 0x400 | 0x5<<(16+4*vp)
}

func patternControl(state *backend.Portable, cpu contract.CPU, vp int) {
	c := &state.Control
	c.CR0 |= [...]uint64{1 << 16, 1 << 18, 1 << 1}[vp] // WP, AM, MP
	c.CR4 |= [...]uint64{1 << 7, 1 << 10, 1 << 3}[vp]  // PGE, OSXMMEXCPT, DE
	c.EFER |= [...]uint64{1, 1 << 11, 1<<11 | 1}[vp]   // SCE, NXE
	c.CR2, c.CR8 = address(vp, 50), uint64(vp+2)
	if vp == 1 && has(cpu, "x2apic") {
		c.APICBase |= x2APICMode
	}
	if all := cpu.XCR0(); all != 0 {
		const osXSAVE = 1 << 18
		c.CR4 |= osXSAVE
		state.XCR0 = all & [...]uint64{^uint64(0), 0b111, 0b11}[vp]
	}
}

// patternMSRs changes the MSRs for which it knows valid values, and returns them.
func (m *machine) patternMSRs(state *backend.Portable, vp int) []backend.MSR {
	n := uint64(vp)
	var changed []backend.MSR
	for _, msr := range []struct {
		index    uint32
		value    uint64
		optional bool
	}{
		{index: 0x174, value: 0x10 + 8*n}, // SYSENTER's registers have only 32 bits on AMD.
		{index: 0x175, value: pattern(vp, 60) >> 33},
		{index: 0x176, value: pattern(vp, 61) >> 33},
		{index: 0x277, value: 0x0007040600070006 | [...]uint64{1, 5, 6}[vp]<<8},
		{index: 0xc0000081, value: pattern(vp, 62) &^ 0xffffffff},
		{index: 0xc0000082, value: address(vp, 63)},
		{index: 0xc0000083, value: address(vp, 64)},
		{index: 0xc0000084, value: 0x700 + n<<2},
		{index: 0xc0000102, value: address(vp, 65)},
		{index: 0xc0000103, value: pattern(vp, 66) >> 32, optional: !has(m.cpu, "rdtscp")},
		{index: 0x20e, value: (n+1)<<28 | 6, optional: true}, // MTRRs, all of which leave RAM cached
		{index: 0x20f, value: 0xf0000000 + n<<24, optional: true},
		{index: 0x26f, value: 0x0006060606060606 | [...]uint64{1, 4, 5}[vp]<<56, optional: true},
		{index: 0x2ff, value: 0x806, optional: true},
	} {
		i := slices.IndexFunc(state.MSRs, func(saved backend.MSR) bool { return saved.Index == msr.index })
		if i < 0 {
			m.True(msr.optional && !slices.Contains(m.cpu.MSRs, msr.index), "MSR %#x is not saved", msr.index)
			continue
		}
		state.MSRs[i].Value = msr.value
		changed = append(changed, state.MSRs[i])
	}
	return changed
}

func patternAPIC(state *backend.Portable, vp int) map[int]uint32 {
	n := uint32(vp)
	values := map[int]uint32{
		apicPriority:      uint32(state.Control.CR8) << 4,
		apicSpurious:      apicEnabled | 0xcf + n<<4,
		apicInService + 3: 1 << (n + 4),
		apicRequested + 2: 1 << (n + 9),
		apicTimer:         apicMasked | 0x90 + n,
		apicLINT0:         apicMasked | 0xa0 + n,
		apicLINT1:         apicMasked | 0xb0 + n,
		apicError:         apicMasked | 0xc0 + n,
		apicDivider:       n + 1,
	}
	for register, value := range values {
		state.APIC[register] = value
	}
	return values
}

func describe(cpu contract.CPU, vp int) string {
	if cpu.Profile != "" {
		return fmt.Sprintf("VP %d under %s", vp, cpu.Profile)
	}
	return fmt.Sprintf("VP %d", vp)
}
