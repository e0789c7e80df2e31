package observer

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/contract"
)

// unseen returns the requests that the filter lets through.
func (h Host) unseen() (numbers []uint32) {
	for number, request := range requests {
		// A missing MSR must be missing for a read too.
		if !h.Clocks && (request.Subject == "clock" || request.Name == "KVM_GET_MSRS" && h.WithoutMSR == 0) {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// fallShort makes a call go as it would on the lesser host. It returns the call's error there, or zero.
func (k *interposer) fallShort(p *pending) unix.Errno {
	const recommendedVPs, mostVPs = 9, 66 // KVM_CAP_NR_VCPUS and KVM_CAP_MAX_VCPUS
	onSuccess := func(edit func(*pending)) {
		p.then(func(result *int64) {
			if *result == 0 {
				edit(p)
			}
		})
	}
	switch host := k.host; {
	case p.Name == "KVM_GET_SUPPORTED_CPUID" && len(host.Without) > 0:
		onSuccess(host.hideFeatures)
	case p.Name == "KVM_GET_MSR_INDEX_LIST" && host.WithoutMSR != 0:
		onSuccess(host.unlistMSR)
	case p.Subject == "msr" && host.WithoutMSR != 0:
		// KVM stops at the first MSR that it lacks, and returns how many came before.
		entries := p.msrs()
		if at := slices.IndexFunc(entries, func(e msrEntry) bool { return e.Index == host.WithoutMSR }); at >= 0 {
			p.replace(p.argument, uint32(len(entries)), uint32(at))
		}
	case host.MaxVPs == 0:
	case p.Name == "KVM_CHECK_EXTENSION" && (p.argument == recommendedVPs || p.argument == mostVPs):
		p.then(func(result *int64) { *result = min(*result, int64(host.MaxVPs)) })
	case p.Name == "KVM_CREATE_VM":
		k.created = 0
	case p.Name == "KVM_CREATE_VCPU":
		if k.created++; k.created > host.MaxVPs {
			return unix.EINVAL
		}
	}
	return 0
}

func (h Host) unlistMSR(p *pending) {
	const header = 4
	indices := slices.DeleteFunc(readArray[uint32](p, header), func(index uint32) bool { return index == h.WithoutMSR })
	p.ok(p.write(p.argument, slices.Insert(indices, 0, uint32(len(indices)))))
}

// cpuidEntry is struct kvm_cpuid_entry2.
type cpuidEntry struct {
	Function, Index, Flags uint32
	EAX, EBX, ECX, EDX     uint32
	_                      [3]uint32
}

func (h Host) hideFeatures(p *pending) {
	entries, err := without(readArray[cpuidEntry](p, arrayHeader), h.Without)
	if p.ok(err) {
		p.ok(p.write(p.argument+arrayHeader, entries))
	}
}

// without returns the entries less the features and all that depends on them. A leaf that goes stays as zeros.
func without(entries []cpuidEntry, features []string) ([]cpuidEntry, error) {
	const significantIndex = 1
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
