package cpu

import (
	"fmt"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe"
)

// span is a range of MSRs, first and last included. The local APIC's registers go by their x2APIC numbers.
type span = [2]uint32

func within(spans []span, index uint32) bool {
	return slices.ContainsFunc(spans, func(s span) bool { return s[0] <= index && index <= s[1] })
}

func indices(spans []span) (all []uint32) {
	for _, s := range spans {
		for index := s[0]; index <= s[1]; index++ {
			all = append(all, index)
		}
	}
	return all
}

// spansOf joins ascending indices into ranges.
func spansOf(ascending []uint32) (spans []span) {
	for _, index := range ascending {
		if last := len(spans) - 1; last >= 0 && spans[last][1] == index-1 {
			spans[last][1] = index
		} else {
			spans = append(spans, span{index, index})
		}
	}
	return spans
}

// formatSpans lists ranges as in "0x200-0x20f, 0x250", with the verb for each number.
func formatSpans(verb string, spans []span) string {
	var parts []string
	for _, s := range spans {
		if s[0] == s[1] {
			parts = append(parts, fmt.Sprintf(verb, s[0]))
		} else {
			parts = append(parts, fmt.Sprintf(verb+"-"+verb, s[0], s[1]))
		}
	}
	return strings.Join(parts, ", ")
}

const (
	mtrrCapabilities = 0xfe
	miscEnable       = 0x1a0
	taskPriority     = 0x808
	lowRequests      = 0x821 // pending vectors 0x20 to 0x3f
	selfIPI          = 0x83f
	maskedVector     = 1 << 16
)

// offer is what a guest's CPU says that it has.
type offer struct {
	cpuid probe.Leaves
	// mtrrs and capabilities are MTRRCAP and ARCH_CAPABILITIES, or zero.
	mtrrs, capabilities uint64
}

func (o offer) hasMTRRs() bool { return o.cpuid["1.0"][3]&(1<<12) != 0 }

// dropUnpromised leaves TSC_ADJUST out unless CPUID offers it. A hypervisor may hide it there alone, and move it with the TSC.
func (o offer) dropUnpromised(msrs map[uint32]uint64) {
	const tscAdjust = 0x3b
	if o.cpuid["7.0"][1]&(1<<1) == 0 {
		delete(msrs, tscAdjust)
	}
}

// definedMSR is a group of registers that must hold something other than their reset value at the boundary,
// so that their loss shows.
type definedMSR struct {
	name  string
	spans []span
	reset uint64
	// offered is nil for registers that every x86-64 CPU has.
	offered func(o offer, index uint32) bool
	// pattern returns a value that 64-bit Linux tolerates, for the vCPU that is nth, counting from 1. It is nil
	// for registers that Linux depends on, and sets itself.
	pattern func(n, index, value uint64) uint64
	// fit, if set, cuts the pattern down to the bits that the CPU has.
	fit func(o offer, pattern uint64) uint64
	// keepsOwn leaves alone a value that the kernel or the firmware has set.
	keepsOwn bool
}

var definedMSRs = append([]definedMSR{
	{
		name: "SYSENTER", spans: []span{{0x174, 0x176}},
		offered: func(o offer, _ uint32) bool { return o.cpuid["1.0"][3]&(1<<11) != 0 },
		pattern: func(n, index, _ uint64) uint64 { return index&0xf<<12 | n<<4 },
	},
	{
		name: "Intel's MISC_ENABLE", spans: []span{one(miscEnable)},
		offered: func(o offer, _ uint32) bool {
			const intelSignature = 0x756e6547 // "Genu"
			return o.cpuid["0.0"][1] == intelSignature
		},
		// Automatic thermal control, which a guest does not have.
		pattern: func(_, _, value uint64) uint64 { return value | 1<<3 },
	},
	{
		name: "variable MTRRs", spans: []span{{0x200, 0x20f}}, keepsOwn: true,
		offered: func(o offer, index uint32) bool { return o.hasMTRRs() && uint64(index-0x200)/2 < o.mtrrs&0xff },
		// The valid bit stays clear, so the range has no effect.
		pattern: func(n, index, _ uint64) uint64 { return n<<24 | index<<12 },
	},
	{
		name: "fixed MTRRs", spans: []span{{0x250, 0x250}, {0x258, 0x259}, {0x268, 0x26f}}, keepsOwn: true,
		offered: func(o offer, _ uint32) bool { return o.hasMTRRs() && o.mtrrs&(1<<8) != 0 },
		// Write-back, with one write-through range.
		pattern: func(n, index, _ uint64) uint64 { return 0x0606060606060606 ^ 2<<((n+index)%8*8) },
	},
	{
		name: "default MTRR type", spans: []span{{0x2ff, 0x2ff}}, keepsOwn: true,
		offered: func(o offer, _ uint32) bool { return o.hasMTRRs() },
		pattern: func(_, _, _ uint64) uint64 { return 6 },
	},
	{
		name: "PAT", spans: []span{{0x277, 0x277}}, reset: 0x0007040600070406, keepsOwn: true,
		pattern: func(_, _, value uint64) uint64 { return value | 4<<56 },
	},
	{
		name: "APIC task priority", spans: []span{{taskPriority, taskPriority}},
		// Linux uses the vectors that 0x20 blocks only for devices, and those interrupt vCPU 0.
		pattern: func(n, _, _ uint64) uint64 { return min(n, 2) << 4 },
	},
	{name: "APIC spurious vector", spans: []span{{0x80f, 0x80f}}, reset: 0xff},
	{
		name: "APIC local vector table", spans: []span{{0x832, 0x837}}, reset: maskedVector, keepsOwn: true,
		pattern: func(n, index, _ uint64) uint64 { return maskedVector | index&7<<5 | n%32 },
	},
	{
		name: "APIC timer divider", spans: []span{{0x83e, 0x83e}}, keepsOwn: true,
		pattern: func(n, _, _ uint64) uint64 { return 8 | n%4 },
	},
	{
		name: "KVM's poll control", spans: []span{{0x4b564d05, 0x4b564d05}}, reset: 1,
		offered: func(o offer, _ uint32) bool {
			const kvmSignature = 0x4b4d564b // "KVMK"
			return o.cpuid["40000000.0"][1] == kvmSignature && o.cpuid["40000001.0"][0]&(1<<12) != 0
		},
		pattern: func(_, _, _ uint64) uint64 { return 0 },
	},
	{name: "EFER, STAR, LSTAR, SFMASK and GS base", spans: []span{{0xc0000080, 0xc0000082}, {0xc0000084, 0xc0000084}, {0xc0000101, 0xc0000101}}},
	{
		name: "CSTAR", spans: []span{{0xc0000083, 0xc0000083}},
		pattern: func(n, _, _ uint64) uint64 { return 0x7c57a0000000 | n },
	},
	{
		name: "TSC_AUX", spans: []span{{0xc0000103, 0xc0000103}},
		offered: func(o offer, _ uint32) bool { return o.cpuid["80000001.0"][3]&(1<<27) != 0 },
		// Linux keeps the vCPU's number in the low 12 bits.
		pattern: func(_, _, value uint64) uint64 { return value | 0x5a<<24 },
	},
}, speculationMSRs...)

// offeredMSRs returns the group of each defined MSR that the CPU has.
func offeredMSRs(o offer) map[uint32]definedMSR {
	offered := map[uint32]definedMSR{}
	for _, group := range definedMSRs {
		if pattern := group.pattern; group.fit != nil {
			group.pattern = func(n, index, value uint64) uint64 { return group.fit(o, pattern(n, index, value)) }
		}
		for _, index := range indices(group.spans) {
			if group.offered == nil || group.offered(o, index) {
				offered[index] = group
			}
		}
	}
	return offered
}

// wanted returns what a register that now holds value is to hold at the boundary.
func (d definedMSR) wanted(vp int, index uint32, value uint64) uint64 {
	if d.pattern == nil || d.keepsOwn && value != d.reset {
		return value
	}
	return d.pattern(uint64(vp+1), uint64(index), value)
}

// sweptMSRs is searched for further registers that can be read, so that no list has to keep up with a
// hypervisor. A change in one is a fault, but one that rests at its reset value proves nothing.
var sweptMSRs = []span{
	{0, 0x47f}, {0x6a0, 0x6af}, {0x800, 0x83f}, {0xd90, 0xda0}, {0x40000000, 0x400000ff},
	{0x4b564d00, 0x4b564d0f}, {0xc0000080, 0xc0000110}, {0xc0010000, 0xc001014f}, {0xc0011020, 0xc001102f},
}

// movingMSRs is left out of the sweep. They change by themselves, or with the thread that reads them.
var movingMSRs = []struct {
	name  string
	spans []span
}{
	{"clocks and timers", []span{{0x10, 0x10}, {0x838, 0x839}, {0x40000010, 0x40000010}, {0x40000020, 0x40000020}, {0x400000b0, 0x400000b7}}},
	{"performance counters and their controls", []span{
		{0xc1, 0xd0}, {0x186, 0x195}, {0x309, 0x318}, {0x329, 0x329}, {0x38d, 0x393}, {0x3f1, 0x3f7}, {0xc0010000, 0xc0010007},
	}},
	{"other counters", []span{{0x34, 0x34}, {0xe7, 0xe8}, {0x3f8, 0x3ff}, {0xc00000e7, 0xc00000e9}}},
	{"branch records", []span{{0x1c9, 0x1c9}, {0x1db, 0x1de}}},
	{"frequency and temperature", []span{{0x198, 0x198}, {0x19c, 0x19c}, {0x1b1, 0x1b1}, {0xc0010063, 0xc0010063}}},
	{"pending and in-service interrupts (PPR, ISR, TMR, IRR, ICR)", []span{{0x80a, 0x80a}, {0x810, 0x827}, {0x830, 0x830}, {0x40000071, 0x40000071}}},
	// Before Linux 6.3, Intel's APIC virtualisation lets a guest read back what it last wrote to these.
	{"APIC registers that cannot be read", []span{{0x80b, 0x80b}, {0x831, 0x831}, {selfIPI, selfIPI}}},
	{"the thread's own segment bases", []span{{0xc0000100, 0xc0000100}, {0xc0000102, 0xc0000102}}},
	{"Hyper-V's idle register, which halts its reader", []span{{0x400000f0, 0x400000f0}}},
}

// steady cuts the moving registers out of spans.
func steady(spans []span) []span {
	kept := indices(spans)
	for _, group := range movingMSRs {
		kept = slices.DeleteFunc(kept, func(index uint32) bool { return within(group.spans, index) })
	}
	return spansOf(kept)
}

// MSRTable returns the registers that CPU-1 judges, as a Markdown table for the contract.
func MSRTable() string {
	table := "| Registers | Numbers | At the boundary |\n|---|---|---|\n"
	row := func(name string, spans []span, treatment string) {
		table += fmt.Sprintf("| %s | %s | %s |\n", strings.ToUpper(name[:1])+name[1:], formatSpans("%#x", spans), treatment)
	}
	for _, group := range definedMSRs {
		switch {
		case group.pattern == nil:
			row(group.name, group.spans, "The kernel's value")
		case group.keepsOwn:
			row(group.name, group.spans, "The guest's own value, or else a pattern")
		default:
			row(group.name, group.spans, "A pattern")
		}
	}
	row("APIC interrupt requests", []span{{lowRequests, lowRequests}}, "A blocked interrupt, on each VP but the first")
	row("any other that can be read", sweptMSRs, "Whatever it holds, which must not change")
	for _, group := range movingMSRs {
		row(group.name, group.spans, "Not judged")
	}
	return table
}
