package kvm

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab/labtest"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
)

// intelWithAMX is a KVM that sets every feature bit, and lists xcr0 as its XSAVE components.
func intelWithAMX(xcr0 uint32) []abi.CPUIDEntry {
	const all, indexed = ^uint32(0), abi.CPUIDSignificantIndex
	entries := []abi.CPUIDEntry{
		{Function: 0, EAX: 0x1f, EBX: 0x756e6547, EDX: 0x49656e69, ECX: 0x6c65746e},
		{Function: 1, EBX: 0xfeff0800, ECX: all &^ (1<<21 | 1<<24 | 1<<31), EDX: all},
		{Function: 7, Flags: indexed, EBX: all, ECX: all, EDX: all},
		{Function: 0xa, EAX: 0x08300805},
		{Function: 0xd, Flags: indexed, EAX: xcr0},
		{Function: 0xd, Index: 1, Flags: indexed, EAX: 0x1f, ECX: 0x1800},
		{Function: 0xd, Index: 2, Flags: indexed, EAX: 256, EBX: 576},
		{Function: 0x40000000, EBX: 0x4b4d564b, ECX: 0x564b4d56, EDX: 0x4d},
		{Function: 0x40000001, EAX: 0x01007efb},
	}
	if xcr0>>tileDataComponent != 0 {
		entries = append(entries,
			abi.CPUIDEntry{Function: 0xd, Index: 17, Flags: indexed, EAX: 64, EBX: 2752},
			abi.CPUIDEntry{Function: 0xd, Index: 18, Flags: indexed, EAX: 8192, EBX: 2816})
	}
	return entries
}

func TestAMXNeedsPermissionAndXSAVE2(t *testing.T) {
	for name, c := range map[string]struct {
		xcr0         uint32
		xsave2, size int
	}{
		"both":          {0x60007, 11008, 11008},
		"no permission": {0x7, 4096, 832},
		"no XSAVE2":     {0x60007, 0, 832},
	} {
		cpu, err := guestCPU(intelWithAMX(c.xcr0), nil, capabilities{xsave2Size: c.xsave2, xcrs: 1})
		require.NoError(t, err, name)
		require.Equal(t, c.size, cpu.XSAVESize(), name)
		for _, feature := range []string{"amx_tile", "amx_int8"} {
			require.Equal(t, name == "both", slices.Contains(cpu.Features(), feature), "%s with %s", feature, name)
		}
	}
}

func TestWhatCannotBeSavedIsHidden(t *testing.T) {
	const unknownMSR = 0x7777
	listed := []uint32{msrTSC, msrTSCDeadline, 0xc1, 0x38f, 0x480, 0x570, 0x6a2, 0x40000000, 0x4b564d03, 0x4b564d01, unknownMSR}
	cpu, err := guestCPU(intelWithAMX(0x7), candidateMSRs(listed), capabilities{xcrs: 1, tscDeadline: 1})
	require.NoError(t, err)
	for _, feature := range []string{"vmx", "sgx", "shstk", "pdcm", "intel_pt", "kvm_async_pf_int", "kvm_pv_tlb_flush"} {
		require.NotContains(t, cpu.Features(), feature)
	}
	require.Subset(t, cpu.Features(), []string{"x2apic", "tsc_deadline_timer", "hypervisor", "kvmclock2", "kvmclock_stable"})
	kept := slices.DeleteFunc(listed, func(index uint32) bool { return !slices.Contains(cpu.MSRs, index) })
	require.Equal(t, []uint32{0x4b564d01, unknownMSR}, kept)
	require.Subset(t, cpu.MSRs, []uint32{0xda0, 0x122}, "some kernels leave these out of their list")
	for _, leaf := range cpu.Leaves {
		if leaf.Function == 0xa {
			require.Zero(t, leaf.EAX, "the PMU's version")
		}
	}
}

func TestHostIsProbedOnce(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		calls := 0
		b, first := mustOpen(t, func(c call) (int, error) { calls++; return c.pass() })
		probing, want := calls, first.CPU.Leaves[0]
		first.CPU.Leaves[0].EAX++
		second, err := b.Host()
		require.NoError(t, err)
		require.Equal(t, want, second.CPU.Leaves[0], "a caller changed the cached answer")
		require.Equal(t, probing, calls)
	})
}
