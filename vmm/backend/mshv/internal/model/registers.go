package model

// Register names.
const (
	nameActivity     = 0x00004
	nameInterruption = 0x10002
	nameBlocking     = 0x10003
	nameRAX          = 0x20000
	nameRCX          = 0x20001
	nameRDX          = 0x20002
	nameRBX          = 0x20003
	nameRSP          = 0x20004
	nameRSI          = 0x20006
	nameRDI          = 0x20007
	nameRIP          = 0x20010
	nameRFLAGS       = 0x20011
	nameCR0          = 0x40000
	nameCR3          = 0x40002
	nameCR4          = 0x40003
	nameCR8          = 0x40004
	nameXCR0         = 0x40005
	nameDR0          = 0x50000
	nameES           = 0x60000
	nameCS           = 0x60001
	nameSS           = 0x60002
	nameLDTR         = 0x60006
	nameTR           = 0x60007
	nameIDTR         = 0x70000
	nameGDTR         = 0x70001
	nameTSC          = 0x80000
	nameEFER         = 0x80001
	nameAPICBase     = 0x80003
	nameAPICID       = 0x8000c
	nameSpecCtrl     = 0x80084
	nameHypercall    = 0x90001
	nameGuestOSID    = 0x90002
	nameTSCPage      = 0x90017
	nameEventPage    = 0xa0012
	nameMessagePage  = 0xa0013
)

// Bits of the activity and blocking registers.
const (
	awaitingStartup = 1
	halted          = 2
	shadowed        = 1
	nmiBlocked      = 2
)

// registerRanges lists the names that exist, and the synthetic feature bit that each needs, or zero.
var registerRanges = []struct{ first, last, feature uint32 }{
	{nameActivity, nameActivity, 0}, {nameInterruption, 0x10005, 0}, {nameRAX, nameRFLAGS, 0}, {nameCR0, nameXCR0, 0},
	{nameDR0, 0x50005, 0}, {nameES, nameTR, 0}, {nameIDTR, nameGDTR, 0}, {nameTSC, nameAPICID, 0}, {0x8000e, 0x8000e, 0},
	{0x80010, 0x80017, 0}, {0x80040, 0x80047, 0}, {0x80070, 0x8007b, 0}, {0x8007d, 0x8007d, 0},
	{nameSpecCtrl, nameSpecCtrl, 0}, {0x8008b, 0x8008b, 0}, {0x800a0, 0x800a0, 0},
	{nameHypercall, nameGuestOSID, 7}, {0x90013, 0x90013, 6}, {nameTSCPage, nameTSCPage, 9},
	{0xa0000, 0xa0010, 4}, {nameEventPage, nameMessagePage, 4},
}

type vp struct {
	partition *partition
	index     int
	running   bool
	registers map[uint32][2]uint64
	overrides []override
	apic      apic
	// blobs is indexed by type. That of the APIC is unused.
	blobs [5][]byte
	// exits counts memory exits, whose optional parts come and go.
	exits int

	tscOffset               uint64
	tscWritten, tscReadBack bool
}

// newVP leaves a secondary VP runnable, since no source promises otherwise.
func newVP(p *partition, index int) *vp {
	v := &vp{partition: p, index: index, registers: map[uint32][2]uint64{}}
	for name, value := range map[uint32]uint64{
		nameRIP: 0xfff0, nameRFLAGS: 2, nameCR0: 0x60000010, nameXCR0: 1, 0x50004: 0xffff0ff0, 0x50005: 0x400,
		nameAPICBase: 0xfee00800, 0x80004: 0x0007040600070406,
	} {
		v.put(name, value)
	}
	for name := uint32(nameES); name <= nameTR; name++ {
		v.registers[name] = [2]uint64{0, 0xffff | 0x93<<48}
	}
	for sint := range uint32(16) {
		v.put(0xa0000+sint, 1<<16)
	}
	v.blobs = [5][]byte{nil, p.driver.newXSAVE(), make([]byte, page), make([]byte, page), make([]byte, 200)}
	v.resetAPIC()
	return v
}

func (v *vp) reg(name uint32) uint64        { return v.registers[name][0] }
func (v *vp) put(name uint32, value uint64) { v.registers[name] = [2]uint64{value} }

func (v *vp) tsc() uint64 { return uint64(v.partition.elapsed())*(tscHertz/1e8)/10 + v.tscOffset }

func (v *vp) exists(name uint32) bool {
	p := v.partition
	if name <= 3 {
		_ = p.driver.violate("suspend register %d belongs to the driver", name)
	}
	for _, r := range registerRanges {
		if name >= r.first && name <= r.last && (r.feature == 0 || p.features>>r.feature&1 != 0) {
			return name != nameSpecCtrl || !p.driver.defects[NoSpeculationControl]
		}
	}
	return false
}

func partitionWide(name uint32) bool {
	return name == nameHypercall || name == nameGuestOSID || name == nameTSCPage
}

func (v *vp) getRegister(name uint32) ([2]uint64, uint16) {
	switch {
	case name == 0x241:
		return [2]uint64{apicHertz}, success
	case !v.exists(name):
		return [2]uint64{}, badParameter
	case name == nameTSC:
		v.tscReadBack = true
		return [2]uint64{v.tsc()}, success
	case name == nameCR8:
		return [2]uint64{uint64(v.apic.words[apicTPR] >> 4)}, success
	case partitionWide(name):
		return [2]uint64{v.partition.shared[name]}, success
	}
	return v.registers[name], success
}

func (v *vp) setRegister(name uint32, value [2]uint64) uint16 {
	p := v.partition
	defects := p.driver.defects
	wide := name>>16 == 6 || name>>16 == 7 || name == 0x10004 || name == 0x10005
	switch low := value[0]; {
	case !v.exists(name):
		return badParameter
	case !wide && value[1] != 0, name == nameXCR0 && low&1 == 0, name == nameRFLAGS && low&2 == 0:
		return badValue
	case name == nameTSC:
		if !p.frozen {
			_ = p.driver.violate("the TSC of VP %d is written while time runs", v.index)
		}
		v.tscWritten, v.tscReadBack = true, false
		if v.index != 1 || !defects[IgnoresSecondTSC] {
			v.tscOffset += low - v.tsc()
		}
	case name == nameCR8:
		v.apic.words[apicTPR] = uint32(low << 4)
	case name == nameHypercall && (v.index != 0 || p.shared[nameGuestOSID] == 0 && low&1 != 0):
		return accessDenied
	case partitionWide(name):
		p.shared[name] = low
	case name == nameDR0 && defects[ForgetsDebugRegisters]:
	case name == nameActivity && defects[ForgetsHalt]:
		v.put(name, low&^halted)
	default:
		v.store(name, value)
	}
	return success
}

// store applies the side effects that make the order of a restore matter.
func (v *vp) store(name uint32, value [2]uint64) {
	changed := v.registers[name] != value
	v.registers[name] = value
	switch {
	case !changed:
	case name == nameAPICID, name == nameAPICBase:
		v.resetAPIC()
	case name == nameMessagePage:
		clear(v.blobs[2])
	case name == nameEventPage:
		clear(v.blobs[3])
	}
}

// msrName returns the register behind an MSR that the guest uses, or zero.
func msrName(index uint32) uint32 {
	switch {
	case index >= 0x200 && index <= 0x20f:
		return 0x80010 + index&1*0x30 + index&0xf/2
	case index >= 0x268 && index <= 0x26f:
		return 0x80073 + index - 0x268
	case index >= 0xc0000081 && index <= 0xc0000084:
		return 0x80008 + index - 0xc0000081
	case index >= 0x40000090 && index <= 0x4000009f:
		return 0xa0000 + index&0xf
	}
	return map[uint32]uint32{
		0x1b: nameAPICBase, 0x48: nameSpecCtrl, 0x174: 0x80005, 0x175: 0x80007, 0x176: 0x80006, 0x277: 0x80004,
		0x2ff: 0x8000e, 0xda0: 0x8008b, 0xc0000080: nameEFER, 0xc0000100: 0x60004, 0xc0000101: 0x60005,
		0xc0000102: 0x80002, 0xc0000103: 0x8007b, 0x40000000: nameGuestOSID, 0x40000001: nameHypercall,
		0x40000021: nameTSCPage, 0x40000073: 0x90013, 0x40000080: 0xa0010, 0x40000082: nameEventPage,
		0x40000083: nameMessagePage,
	}[index]
}

func (v *vp) readMSR(index uint32) uint64 {
	switch {
	case index>>8 == 8:
		return uint64(v.readAPIC(index & 0xff))
	case index == 0x40000020:
		return v.partition.reference()
	case msrName(index) == 0:
		return 0
	}
	value, _ := v.getRegister(msrName(index))
	return value[0]
}

func (v *vp) writeMSR(index uint32, value uint64) {
	timer := v.blobs[4]
	switch {
	case index == 0x800+apicICR:
		v.sendIPI(uint32(value), value>>32)
	case index>>8 == 8:
		v.writeAPIC(index&0xff, uint32(value))
	case index == 0x400000b0:
		le.PutUint64(timer[8:], value)
	case index == 0x400000b1:
		le.PutUint64(timer[16:], value)
		timer[8] |= timer[8] >> 3 & 1 // auto-enable
	case msrName(index) != 0:
		v.setRegister(msrName(index), [2]uint64{value})
	}
}
