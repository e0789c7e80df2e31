package kvm

import (
	"encoding/binary"
	"fmt"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
)

const privateVersion = 1

// private is the state that only KVM has. Version 1 is its header and then its MSRs, packed and
// little-endian. It refines the portable state and repeats none of it.
type private struct {
	privateHeader
	msrs []backend.MSR
}

type privateHeader struct {
	Flags uint8
	SMI   abi.SMI
	// PDPTRs are the processor's copy of the top page table, in 32-bit PAE paging.
	PDPTRs   [4]uint64
	MSRCount uint8
}

const (
	// flagInitReceived tells a VP that awaits start-up after an INIT from one that has had none.
	flagInitReceived = 1 << iota
	// flagShadowFromSS says that an interrupt shadow may come from a load of SS, not from STI.
	flagShadowFromSS
	// flagSecondNMI is another NMI behind the pending one.
	flagSecondNMI
	flagPDPTRs

	allFlags = 1<<iota - 1
)

func (h *privateHeader) set(flag uint8, on bool) {
	if on {
		h.Flags |= flag
	}
}

func (h *privateHeader) has(flag uint8) bool { return h.Flags&flag != 0 }

func (p *private) encode() (backend.Private, error) {
	p.MSRCount = uint8(len(p.msrs))
	data, err := binary.Append(nil, binary.LittleEndian, p.privateHeader)
	if err == nil {
		data, err = binary.Append(data, binary.LittleEndian, p.msrs)
	}
	return backend.Private{Backend: name, Version: privateVersion, Data: data}, err
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%w: %s", backend.ErrUnsupportedState, fmt.Sprintf(format, args...))
}

func decodePrivate(state backend.Private) (*private, error) {
	if state.Backend != name {
		return nil, unsupported("it was saved by backend %q, and this is %q", state.Backend, name)
	}
	if state.Version != privateVersion {
		return nil, unsupported("it has version %d, and this build reads version %d of KVM's", state.Version, privateVersion)
	}
	p := &private{}
	used, err := binary.Decode(state.Data, binary.LittleEndian, &p.privateHeader)
	if err != nil {
		return nil, unsupported("KVM's state is cut short at %d bytes", len(state.Data))
	}
	p.msrs = make([]backend.MSR, p.MSRCount)
	if rest, err := binary.Decode(state.Data[used:], binary.LittleEndian, p.msrs); err != nil || used+rest != len(state.Data) {
		return nil, unsupported("KVM's state cannot hold %d MSRs in %d bytes", p.MSRCount, len(state.Data))
	}
	if p.Flags&^allFlags != 0 || p.SMI.SMM|p.SMI.Pending|p.SMI.SMMInsideNMI|p.SMI.LatchedInit > 1 {
		return nil, unsupported("KVM's state has unknown flags")
	}
	for _, msr := range p.msrs {
		if !within(paravirtualMSRs, msr.Index) {
			return nil, unsupported("MSR %#x is not one of KVM's own", msr.Index)
		}
	}
	return p, nil
}
