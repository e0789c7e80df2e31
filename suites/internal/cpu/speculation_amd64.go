package cpu

// The speculation controls, and the MSR that offers one of them.
const (
	specCtrl         = 0x48
	archCapabilities = 0x10a
	tsxCtrl          = 0x122
	virtSpecCtrl     = 0xc001011f
)

// Bits of SPEC_CTRL. VIRT_SPEC_CTRL has only SSBD.
const (
	ibrs = 1 << iota
	stibp
	ssbd
)

// leaveSpeculationAlone keeps Linux from writing those registers at a context switch, which would replace their patterns.
const leaveSpeculationAlone = "mitigations=off"

// specCtrlBits returns the bits that the CPU takes. Intel offers them in leaf 7's EDX, and AMD in leaf 0x80000008's EBX.
func (o offer) specCtrlBits() (bits uint64) {
	intel, amd := o.cpuid["7.0"][3], o.cpuid["80000008.0"][1]
	for bit, offered := range map[uint64]uint32{ibrs: intel&(1<<26) | amd&(1<<14), stibp: intel&(1<<27) | amd&(1<<15), ssbd: intel&(1<<31) | amd&(1<<24)} {
		if offered != 0 {
			bits |= bit
		}
	}
	return bits
}

var speculationMSRs = []definedMSR{
	{
		name: "SPEC_CTRL", spans: []span{one(specCtrl)}, keepsOwn: true,
		offered: func(o offer, _ uint32) bool { return o.specCtrlBits() != 0 },
		pattern: func(_, _, _ uint64) uint64 { return ssbd | stibp | ibrs },
		// IBRS is set only where it is the one bit, because it slows some CPUs down badly.
		fit: func(o offer, pattern uint64) uint64 {
			if pattern &= o.specCtrlBits(); pattern != ibrs {
				pattern &^= ibrs
			}
			return pattern
		},
	},
	{
		name: "VIRT_SPEC_CTRL", spans: []span{one(virtSpecCtrl)}, keepsOwn: true,
		// Linux uses it only where SPEC_CTRL has no SSBD.
		offered: func(o offer, _ uint32) bool {
			return o.cpuid["80000008.0"][1]&(1<<25) != 0 && o.specCtrlBits()&ssbd == 0
		},
		pattern: func(_, _, _ uint64) uint64 { return ssbd },
	},
	{
		name: "TSX_CTRL", spans: []span{one(tsxCtrl)}, keepsOwn: true,
		offered: func(o offer, _ uint32) bool { return o.capabilities&(1<<7) != 0 },
		// RTM_DISABLE makes each transaction abort, and leaves CPUID alone.
		pattern: func(_, _, _ uint64) uint64 { return 1 },
	},
}

// absentControls names the speculation controls that get no pattern, because the guest has no use of them.
func absentControls(defined map[uint32]definedMSR) (names []string) {
	for _, group := range speculationMSRs {
		if _, offered := defined[group.spans[0][0]]; !offered {
			names = append(names, group.name)
		}
	}
	return names
}
