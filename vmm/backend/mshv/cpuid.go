package mshv

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/vmm/backend"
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

// topologyLeaves differ from VP to VP, or may change in the hypervisor as more are created.
var topologyLeaves = []uint32{leafBasic, 0x4, 0xb, 0x1f, 0x80000008, 0x8000001d, 0x8000001e, 0x80000026}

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

// runCPUID fills in leaves by running the instruction in a new VP, which is still in real mode.
func (v *vp) runCPUID(leaves []contract.Leaf) error {
	exit := new(message)
	for i := range leaves {
		l := &leaves[i]
		if err := v.set(assign(regRIP, 0), assign(regRAX, uint64(l.Function)), assign(regRCX, uint64(l.Index))); err != nil {
			return err
		}
		if _, err := v.ioctl(runVP, exit); err != nil {
			return err
		}
		if kind := le.Uint32(exit[:]); kind != exitPort {
			return fmt.Errorf("a guest that ran CPUID stopped with an exit of type %#x", kind)
		}
		got, err := v.get(regRAX, regRAX+register(backend.RBX), regRCX, regRAX+register(backend.RDX))
		if err != nil {
			return err
		}
		l.EAX, l.EBX, l.ECX, l.EDX = uint32(got[0][0]), uint32(got[1][0]), uint32(got[2][0]), uint32(got[3][0])
	}
	return nil
}

// nativeCPUID returns the hypervisor's own leaves. Some nested hosts lack the hypercall for them, and there the
// VP runs CPUID from code, a page that must outlive the partition.
func (v *vp) nativeCPUID(code []byte) ([]contract.Leaf, error) {
	leaves, refused := listCPUID(v.askCPUID)
	if !isRefusal(refused) {
		return leaves, refused
	}
	copy(code, opCPUID+endWith(portDone))
	err := v.partition.MapMemory(0, code)
	if err == nil {
		const executable = 0x9b
		err = v.write([]binding{{regES + 1, &backend.Segment{Limit: 0xffff, Attributes: executable}}})
	}
	if err == nil {
		err = v.partition.ThawTime()
	}
	if err == nil {
		leaves, err = listCPUID(v.runCPUID)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; running CPUID in a guest failed too: %w", refused, err)
	}
	return leaves, nil
}

// listCPUID returns every leaf in leafRanges that ask knows, without the empty subleaves.
func listCPUID(ask func([]contract.Leaf) error) ([]contract.Leaf, error) {
	var limits, leaves []contract.Leaf
	for _, r := range leafRanges {
		limits = append(limits, contract.Leaf{Function: r.first})
	}
	if err := ask(limits); err != nil {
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
	if err := ask(leaves); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(leaves, func(l contract.Leaf) bool { return l.Index > 0 && words(l) == [4]uint32{} }), nil
}

// overrideCPUID makes the VP read the contract. The hypervisor computes CPUID itself, so only leaves that
// differ are replaced; one that the contract lacks becomes zero.
func (v *vp) overrideCPUID() error {
	native := v.partition.native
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
