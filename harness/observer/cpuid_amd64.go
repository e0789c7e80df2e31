package observer

import "github.com/clonecheck/clonecheck/vmm/contract"

// cpuidEntry is struct kvm_cpuid_entry2.
type cpuidEntry struct {
	Function, Index, Flags uint32
	EAX, EBX, ECX, EDX     uint32
	_                      [3]uint32
}

// hideFeatures edits the struct kvm_cpuid2 that KVM_GET_SUPPORTED_CPUID has filled.
func (h Host) hideFeatures(p *pending) {
	entries, err := without(readArray[cpuidEntry](p, arrayHeader), h.Without)
	if p.ok(err) {
		p.ok(p.write(p.argument+arrayHeader, entries))
	}
}

// without returns the entries less the features and all that depends on them. A leaf that goes stays as zeros.
func without(entries []cpuidEntry, features []string) ([]cpuidEntry, error) {
	const significantIndex = 1 // KVM_CPUID_FLAG_SIGNIFCANT_INDEX
	var cpu contract.CPU
	for _, e := range entries {
		cpu.Leaves = append(cpu.Leaves, contract.Leaf{
			Function: e.Function, Index: e.Index, Indexed: e.Flags&significantIndex != 0, EAX: e.EAX, EBX: e.EBX, ECX: e.ECX, EDX: e.EDX,
		})
	}
	cpu, err := cpu.Without(features...)
	lesser := make([]cpuidEntry, len(entries))
	for i, e := range entries {
		lesser[i] = cpuidEntry{Function: e.Function, Index: e.Index, Flags: e.Flags}
		for _, l := range cpu.Leaves {
			if l.Function == e.Function && l.Index == e.Index {
				lesser[i].EAX, lesser[i].EBX, lesser[i].ECX, lesser[i].EDX = l.EAX, l.EBX, l.ECX, l.EDX
			}
		}
	}
	return lesser, err
}
