package kvm

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
)

const (
	msrTSC              = 0x10
	msrArchCapabilities = 0x10a
	msrTSCDeadline      = 0x6e0

	// machineCheckBanks replaces KVM's 32, each of which is four MSRs to save. No error is ever injected.
	machineCheckBanks = 1
)

type msrRange struct{ first, last uint32 }

func within(ranges []msrRange, index uint32) bool {
	return slices.ContainsFunc(ranges, func(r msrRange) bool { return r.first <= index && index <= r.last })
}

var (
	// unlistedMSRs are emulated by KVM, yet missing from its list in some or all versions.
	unlistedMSRs = []msrRange{
		{0x122, 0x122},                                                                 // TSX control
		{0x1d9, 0x1d9},                                                                 // debug control
		{0x200, 0x20f}, {0x250, 0x250}, {0x258, 0x259}, {0x268, 0x26f}, {0x2ff, 0x2ff}, // MTRRs
		{0x400, 0x400 + 4*machineCheckBanks - 1},
		{0xda0, 0xda0},           // supervisor XSAVE components
		{0xc0010140, 0xc0010141}, // AMD's errata
		{0xc0011029, 0xc0011029}, // AMD's decoder configuration
	}
	// unsavedMSRs belong to the clock sequence, or to what no guest is offered. IA32_TSC_ADJUST is saved
	// like any other: a write from the host sets its value and leaves the TSC alone.
	unsavedMSRs = []msrRange{
		{msrTSC, msrTSC}, {msrTSCDeadline, msrTSCDeadline},
		{0x40000000, 0x400001ff},                                                     // Hyper-V
		{0xc1, 0xc8}, {0x186, 0x18d}, {0x309, 0x30f}, {0x38d, 0x390}, {0x3f1, 0x3f2}, // Intel's counters
		{0xc0000300, 0xc0000303}, {0xc0010000, 0xc0010007}, {0xc0010200, 0xc001020b}, // AMD's
	}
	// paravirtualMSRs are KVM's own, and so are kept out of the portable state.
	paravirtualMSRs = []msrRange{{0x11, 0x12}, {0x4b564d00, 0x4b564dff}}
)

// candidateMSRs starts from KVM's list, so that a register which a later kernel adds is not lost.
func candidateMSRs(listed []uint32) []uint32 {
	all := slices.Clone(listed)
	for _, r := range unlistedMSRs {
		for index := r.first; index <= r.last; index++ {
			all = append(all, index)
		}
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(index uint32) bool { return within(unsavedMSRs, index) })
}

func indexed(indices []uint32) []backend.MSR {
	msrs := make([]backend.MSR, len(indices))
	for i, index := range indices {
		msrs[i].Index = index
	}
	return msrs
}

// roundTrippingMSRs returns the candidates that can be read, written back and read again unchanged.
func (v *vp) roundTrippingMSRs(candidates []uint32) ([]backend.MSR, error) {
	written := indexed(candidates)
	var err error
	for _, request := range []abi.Request{abi.GetMSRs, abi.SetMSRs} {
		if written, err = v.acceptedMSRs(request, written); err != nil {
			return nil, err
		}
	}
	reread, err := v.acceptedMSRs(abi.GetMSRs, slices.Clone(written))
	return slices.DeleteFunc(reread, func(msr backend.MSR) bool { return !slices.Contains(written, msr) }), err
}

// acceptedMSRs transfers msrs, and drops each one that KVM refuses.
func (v *vp) acceptedMSRs(request abi.Request, msrs []backend.MSR) ([]backend.MSR, error) {
	for next := 0; next < len(msrs); {
		done, err := v.tryMSRs(request, msrs[next:])
		if err != nil {
			return nil, err
		}
		if next += done; next < len(msrs) {
			msrs = slices.Delete(msrs, next, next+1)
		}
	}
	return msrs, nil
}

// tryMSRs reads or writes msrs in place, and returns how many it did. KVM stops at the first that it
// refuses, and says so only through that count.
func (v *vp) tryMSRs(request abi.Request, msrs []backend.MSR) (int, error) {
	buffer, total := &v.msrBuffer, 0
	for batch := range slices.Chunk(msrs, len(buffer.Entries)) {
		buffer.NMSRs = uint32(len(batch))
		for i, msr := range batch {
			buffer.Entries[i] = abi.MSREntry{Index: msr.Index, Data: msr.Value}
		}
		done, err := v.file.Exchange(request, abi.Bytes(buffer))
		if err != nil {
			return 0, err
		}
		for i := range batch[:done] {
			batch[i].Value = buffer.Entries[i].Data
		}
		if total += done; done < len(batch) {
			break
		}
	}
	return total, nil
}

// transferMSRs reads or writes all of msrs.
func (v *vp) transferMSRs(request abi.Request, msrs []backend.MSR) error {
	done, err := v.tryMSRs(request, msrs)
	switch {
	case err != nil || done == len(msrs):
		return err
	case request == abi.SetMSRs:
		return fmt.Errorf("%w: %s refused the value %#x for MSR %#x",
			backend.ErrUnsupportedState, request.Name, msrs[done].Value, msrs[done].Index)
	}
	return fmt.Errorf("%s refused MSR %#x", request.Name, msrs[done].Index)
}

func (v *vp) readMSR(index uint32) (uint64, error) {
	msr := [1]backend.MSR{{Index: index}}
	err := v.transferMSRs(abi.GetMSRs, msr[:])
	return msr[0].Value, err
}
