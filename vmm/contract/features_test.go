package contract

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTablesUseKnownNames(t *testing.T) {
	names := slices.Concat(levelThree, emulatedFeatures, slices.Collect(maps.Keys(dependents)), slices.Collect(maps.Values(leafOwners)))
	names = slices.Concat(names, slices.Concat(slices.Collect(maps.Values(dependents))...))
	names = slices.Concat(names, slices.Concat(slices.Collect(maps.Values(componentOwners))...))
	for _, g := range msrGroups {
		names = append(names, g.owners...)
	}
	for _, name := range names {
		require.True(t, knownFeatures()[name], name)
	}
}

func TestWithoutTakesDependentsAlong(t *testing.T) {
	full := sapphire().CPU
	require.Equal(t, "GenuineIntel", full.Vendor())
	require.Equal(t, 11008, full.XSAVESize())

	c := without(t, full, "avx", "xfd", "la57")
	for _, gone := range []string{"avx2", "fma", "avx512f", "avx512_fp16", "avx512_bf16", "avx_vnni", "amx_tile", "amx_bf16"} {
		require.Contains(t, full.Features(), gone)
		require.NotContains(t, c.Features(), gone)
	}
	require.Subset(t, c.Features(), []string{"sse4_2", "xsave", "pku", "bmi2"})
	require.Equal(t, sub(0xd, 0, 0x203, 2696, 2696, 0), c.leaf(0xd, 0))
	require.Equal(t, uint32(576+8), c.leaf(0xd, 1).EBX)
	require.Nil(t, c.find(0xd, 18))
	require.Nil(t, c.find(0x1d, 1))
	require.NotContains(t, c.MSRs, uint32(0x1c4))
	require.Contains(t, c.MSRs, uint32(0x7777))
	require.Equal(t, uint32(0x3034), c.leaf(0x80000008, 0).EAX)
	require.Equal(t, sapphire().CPU, full, "Without changed its receiver")

	bare := without(t, full, "xsave")
	require.Zero(t, bare.XCR0())
	require.NotContains(t, bare.MSRs, uint32(0xda0))
}

func TestAnMSRStaysWhileAnOwnerDoes(t *testing.T) {
	const tscAux = uint32(0xc0000103)
	require.Contains(t, without(t, sapphire().CPU, "rdtscp").MSRs, tscAux)
	require.NotContains(t, without(t, sapphire().CPU, "rdtscp", "rdpid").MSRs, tscAux)
}

func TestWithoutAnyFeatureIsALesserHost(t *testing.T) {
	for name, h := range allHosts() {
		for _, feature := range h.CPU.Features() {
			lesser := Host{CPU: without(t, h.CPU, feature)}
			require.Empty(t, Compare(lesser.CPU, h), "%s without %s", name, feature)
			mismatches := Compare(h.CPU, lesser)
			require.NotEmpty(t, mismatches, "%s without %s", name, feature)
			require.Contains(t, mismatches[0].Detail, feature)
		}
	}
}

func TestWithoutNames(t *testing.T) {
	require.Equal(t, haswell().CPU, without(t, haswell().CPU, "amx_tile"))
	for _, name := range []string{"", "AVX2", "avx3"} {
		_, err := haswell().CPU.Without(name)
		require.ErrorContains(t, err, "unknown CPU feature")
	}
}

func TestProfilesCrossModels(t *testing.T) {
	require.Equal(t, []string{"x86-64-v2", "x86-64-v3"}, Profiles())
	for profile, hosts := range map[string][]Host{
		"x86-64-v2": {nehalem(), haswell(), sapphire()},
		"x86-64-v3": {haswell(), sapphire()},
	} {
		for _, source := range hosts {
			saved := withProfile(t, source, profile)
			require.Equal(t, profile, saved.Profile)
			require.Equal(t, withProfile(t, hosts[0], profile).Features(), saved.Features())
			require.Subset(t, saved.Features(), []string{"lm", "sse4_2", "x2apic", "tsc_deadline_timer", "kvmclock2"})
			require.Subset(t, saved.MSRs, []uint32{0x277, 0x2ff, 0x4b564d01, 0xc0000081, 0xc0000103})
			for _, target := range hosts {
				require.Empty(t, Compare(saved, target))
			}
			require.Contains(t, kinds(Compare(saved, genoa())), MismatchVendor)
		}
	}
	require.NotEmpty(t, Compare(sapphire().CPU, haswell()))

	zen2 := Host{CPU: without(t, genoa().CPU, "avx512f", "pku", "la57", "xsaves", "virt_ssbd", "autoibrs")}
	require.Empty(t, Compare(withProfile(t, genoa(), "x86-64-v3"), zen2))
}

func TestProfilesNarrowXSAVE(t *testing.T) {
	h := sapphire()
	v3 := withProfile(t, h, "x86-64-v3")
	require.Equal(t, sub(0xd, 0, 7, 832, 832, 0), v3.leaf(0xd, 0))
	require.Equal(t, sub(0xd, 1, 0, 0, 0, 0), v3.leaf(0xd, 1))
	require.Equal(t, uint32(0xd), v3.leaf(0, 0).EAX)
	require.Zero(t, withProfile(t, h, "x86-64-v2").XCR0())
	require.Equal(t, sapphire(), h, "WithProfile changed its receiver")
}

func TestProfileErrors(t *testing.T) {
	_, err := nehalem().CPU.WithProfile("x86-64-v3")
	require.ErrorContains(t, err, "lacks avx, avx2, bmi1, bmi2, f16c, fma, abm, movbe, xsave, XSAVE components 0x7, 39-bit")
	_, err = haswell().CPU.WithProfile("x86-64-v9")
	require.ErrorContains(t, err, "use x86-64-v2 or x86-64-v3")
	_, err = CPU{}.WithProfile("x86-64-v2")
	require.ErrorContains(t, err, "below CPU profile")
}
