package contract

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAHostHonoursItsOwnContract(t *testing.T) {
	for name, h := range allHosts() {
		require.NoError(t, h.CPU.Validate(), name)
		require.Empty(t, Compare(h.CPU, h), name)
	}
	require.Empty(t, Compare(nehalem().CPU, sapphire()), "a host may have more")
}

func TestEveryMismatchIsListed(t *testing.T) {
	saved := genoa().CPU
	saved.TSCKilohertz, saved.APICKilohertz = 2_450_000, 200_000
	mismatches := Compare(saved, haswell())
	require.Equal(t, []MismatchKind{"vendor", "features", "xsave-layout", "address-widths", "msrs", "tsc-rate"}, kinds(mismatches))
	for _, detail := range []string{
		`"AuthenticAMD"`, "avx512f", "sse4a", "amd_ibpb", "autoibrs", "nonstop_tsc", "xsaves", "avx512_bf16",
		"component 9 (pku)", "52 physical", "57 linear", "0xda0, 0xc0010015, 0xc001011f", "2450000 kHz", "APIC timer",
	} {
		require.Contains(t, fmt.Sprint(mismatches), detail)
	}
}

// The places are listed apart from featureWords, so that one which is dropped there is missed here.
func TestEveryFeatureBitCounts(t *testing.T) {
	for _, place := range []struct {
		function, index uint32
		registers       []register
	}{
		{1, 0, []register{ecx, edx}}, {6, 0, []register{eax, ecx}}, {7, 0, []register{ebx, ecx, edx}},
		{7, 1, []register{eax, ebx, ecx, edx}}, {7, 2, []register{edx}}, {0xd, 1, []register{eax}},
		{0x40000001, 0, []register{eax, edx}}, {0x80000001, 0, []register{ecx, edx}}, {0x80000007, 0, []register{ebx, edx}},
		{0x80000008, 0, []register{ebx}}, {0x80000021, 0, []register{eax, ecx}},
	} {
		for _, r := range place.registers {
			for bit := range 32 {
				lesser := sapphire()
				lesser.CPU.Leaves = append(lesser.CPU.Leaves, plain(0x80000021, 0, 0, 0, 0))
				saved := lesser.CPU.clone()
				*saved.find(place.function, place.index).register(r) |= 1 << bit
				*lesser.CPU.find(place.function, place.index).register(r) &^= 1 << bit
				require.Equal(t, []MismatchKind{MismatchFeatures}, kinds(Compare(saved, lesser)), "%#x.%d.%v.%d", place.function, place.index, r, bit)
			}
		}
	}
}

func TestSingleMismatches(t *testing.T) {
	for detail, lessen := range map[string]func(*CPU){
		"features: this host lacks spec_ctrl":            func(c *CPU) { c.find(7, 0).EDX &^= 1 << 26 },
		"features: this host lacks amx_int8":             func(c *CPU) { c.find(7, 0).EDX &^= 1 << 25 },
		"features: this host lacks kvmclock_stable":      func(c *CPU) { c.find(0x40000001, 0).EAX &^= 1 << 24 },
		"features: this host lacks kvm_nop_io_delay":     func(c *CPU) { c.find(0x40000000, 0).EBX++ },
		"features: this host lacks AMX multiplication":   func(c *CPU) { c.find(0x1e, 0).EBX = 0x2010 },
		"xsave-layout: this host lacks the guest's AMX":  func(c *CPU) { c.find(0x1d, 1).ECX = 8 },
		"8 bytes at offset 2688 in the guest and 8 at 1": func(c *CPU) { c.find(0xd, 9).EBX = 1000 },
		"compacted form": func(c *CPU) { c.find(0xd, 17).ECX = 0 },
		"52 physical address bits and this host 48": func(c *CPU) { c.find(0x80000008, 0).EAX |= 48 << 16 },
	} {
		lesser := sapphire()
		lessen(&lesser.CPU)
		mismatches := Compare(sapphire().CPU, lesser)
		require.Len(t, mismatches, 1, detail)
		require.Contains(t, mismatches[0].String(), detail)
	}

	saved := sapphire().CPU
	saved.Leaves = append(saved.Leaves, sub(0x24, 0, 0, 2, 0, 0))
	saved.find(7, 1).EDX |= 1 << 30
	require.Equal(t, []Mismatch{{MismatchFeatures, "this host lacks avx10 version 2, cpuid.0x7.1.edx.30"}}, Compare(saved, sapphire()))
}

func TestTSCRates(t *testing.T) {
	for rate, fits := range map[uint64]bool{
		2_000_500: true, 1_999_500: true, 2_000_501: false, 1_999_499: false, 1: false, math.MaxUint64: false,
	} {
		h, saved := haswell(), haswell().CPU
		saved.TSCKilohertz = rate
		require.Equal(t, fits, len(Compare(saved, h)) == 0, "%d kHz", rate)
		h.ScalesTSC = true
		require.Empty(t, Compare(saved, h))
		saved.APICKilohertz *= 2
		require.Equal(t, []MismatchKind{MismatchTSCRate}, kinds(Compare(saved, h)), "no host scales the APIC timer")
	}
}
