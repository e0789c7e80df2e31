package mshv

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/vmm/contract"
)

// CPUID functions.
const (
	leafBasic      = 0x1
	leafStructured = 0x7
	leafXSAVE      = 0xd
	leafHypervisor = 0x40000000
	leafExtended   = 0x80000000
)

// leafRanges ends each range at the last leaf for which it is known whether ECX matters.
var leafRanges = []struct{ first, last uint32 }{{0, 0x24}, {leafHypervisor, 0x40000005}, {leafExtended, 0x80000026}}

// subleaves bounds the indices of the functions that depend on ECX.
var subleaves = map[uint32]uint32{
	0x4: 8, leafStructured: 4, 0xb: 3, leafXSAVE: 64, 0xf: 2, 0x10: 4, 0x12: 4, 0x14: 2, 0x17: 4, 0x18: 16, 0x1b: 2,
	0x1d: 2, 0x1e: 2, 0x1f: 3, 0x20: 1, 0x23: 6, 0x24: 2, 0x8000001d: 8, 0x80000020: 4, 0x80000026: 4,
}

// topologyLeaves may change in the hypervisor as more VPs are created.
var topologyLeaves = []uint32{leafBasic, 0x4, 0xb, 0x1f, 0x80000008, 0x8000001d, 0x8000001e}

func words(l contract.Leaf) [4]uint32 { return [4]uint32{l.EAX, l.EBX, l.ECX, l.EDX} }

// askCPUID fills in leaves as this VP would read them now.
func (v *vp) askCPUID(leaves []contract.Leaf) error {
	type question struct {
		Function, Index uint32
		XCR0, XSS       uint64
	}
	const useOwnXCR0, applyOverrides, perCall = 1, 2, 128
	for batch := range slices.Chunk(leaves, perCall) {
		questions, answers := make([]question, len(batch)), make([][4]uint32, len(batch))
		for i, l := range batch {
			questions[i] = question{Function: l.Function, Index: l.Index}
		}
		if _, err := v.call(callGetCPUID, len(batch), answers, v.index, uint32(useOwnXCR0|applyOverrides), uint64(0), questions); err != nil {
			return fmt.Errorf("reading CPUID: %w", err)
		}
		for i, a := range answers {
			batch[i].EAX, batch[i].EBX, batch[i].ECX, batch[i].EDX = a[0], a[1], a[2], a[3]
		}
	}
	return nil
}

// cpuid returns every leaf in leafRanges that the VP has, without the empty subleaves.
func (v *vp) cpuid() ([]contract.Leaf, error) {
	var limits, leaves []contract.Leaf
	for _, r := range leafRanges {
		limits = append(limits, contract.Leaf{Function: r.first})
	}
	if err := v.askCPUID(limits); err != nil {
		return nil, err
	}
	for i, r := range leafRanges {
		for function := r.first; function <= min(r.last, limits[i].EAX); function++ {
			count, indexed := subleaves[function]
			for index := range max(count, 1) {
				leaves = append(leaves, contract.Leaf{Function: function, Index: index, Indexed: indexed})
			}
		}
	}
	if err := v.askCPUID(leaves); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(leaves, func(l contract.Leaf) bool { return l.Index > 0 && words(l) == [4]uint32{} }), nil
}

// overrideCPUID makes the VP read the contract. The hypervisor computes CPUID itself, so only leaves that
// differ are replaced; one that the contract lacks becomes zero.
func (v *vp) overrideCPUID() error {
	native, err := v.cpuid()
	if err != nil {
		return err
	}
	same := func(a contract.Leaf) func(contract.Leaf) bool {
		return func(b contract.Leaf) bool { return a.Function == b.Function && a.Index == b.Index }
	}
	wanted := v.partition.config.CPU.ForVP(int(v.index), v.partition.config.VPs)
	for _, l := range native {
		if !slices.ContainsFunc(wanted, same(l)) {
			wanted = append(wanted, contract.Leaf{Function: l.Function, Index: l.Index, Indexed: l.Indexed})
		}
	}
	for _, want := range wanted {
		var have [4]uint32
		if i := slices.IndexFunc(native, same(want)); i >= 0 {
			have = words(native[i])
		}
		replace := slices.Contains(topologyLeaves, want.Function)
		var pairs [4]struct{ Value, Mask uint32 }
		for i, dynamic := range dynamicBits(want) {
			pairs[i].Value, pairs[i].Mask = words(want)[i]&^dynamic, ^dynamic
			replace = replace || have[i]&^dynamic != pairs[i].Value
		}
		if !replace {
			continue
		}
		const interceptCPUID, evenIfZero = uint32(2), true
		_, err := v.call(callOverrideCPUID, 0, nil, v.index, interceptCPUID, want.Function, want.Index, want.Indexed, evenIfZero, uint16(0), pairs)
		if err != nil {
			return fmt.Errorf("overriding CPUID leaf %#x.%d: %w", want.Function, want.Index, err)
		}
	}
	return nil
}

// dynamicBits follow the guest's own CR4, XCR0, XSS and APIC_BASE.
func dynamicBits(l contract.Leaf) [4]uint32 {
	const osxsave, apic, ospke = 1 << 27, 1 << 9, 1 << 4
	switch {
	case l.Function == leafBasic:
		return [4]uint32{2: osxsave, 3: apic}
	case l.Function == leafStructured && l.Index == 0:
		return [4]uint32{2: ospke}
	case l.Function == leafXSAVE && l.Index <= 1:
		return [4]uint32{1: ^uint32(0)}
	}
	return [4]uint32{}
}
