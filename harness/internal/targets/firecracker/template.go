package firecracker

import (
	"fmt"
	"strings"

	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

// kept is the CPUID bits that a profile keeps, in the registers where profiles differ.
type kept struct{ basicECX, structuredEBX, extendedECX, components uint32 }

const (
	// SSE3, SSSE3, CMPXCHG16B, SSE4.1, SSE4.2 and POPCNT, with KVM's own x2APIC, TSC deadline and hypervisor bit.
	levelTwoECX = 1<<0 | 1<<9 | 1<<13 | 1<<19 | 1<<20 | 1<<23 | 1<<21 | 1<<24 | 1<<31
	// FMA, MOVBE, XSAVE, OSXSAVE, AVX and F16C.
	levelThreeECX = levelTwoECX | 1<<12 | 1<<22 | 1<<26 | 1<<27 | 1<<28 | 1<<29

	bmi1, avx2, bmi2 = 1 << 3, 1 << 5, 1 << 8
	lahf, abm        = 1 << 0, 1 << 5
	// MMXEXT, FFXSR, 1 GiB pages and both kinds of 3DNow.
	beyondProfilesEDX = 1<<22 | 1<<25 | 1<<26 | 1<<30 | 1<<31
)

var profiles = map[string]kept{
	"x86-64-v2": {levelTwoECX, 0, lahf, 0b11},
	"x86-64-v3": {levelThreeECX, bmi1 | avx2 | bmi2, lahf | abm, 0b111},
}

// template returns the custom CPU template that clears every feature beyond a profile.
func template(profile string) external.Object {
	const significantIndex = 1
	k := profiles[profile]
	leaf := func(function, index, flags uint32, registers map[string]uint32) external.Object {
		var modifiers []external.Object
		for register, keep := range registers {
			// In a bitmap, x leaves a bit as the host has it.
			modifiers = append(modifiers, external.Object{"register": register, "bitmap": "0b" + strings.ReplaceAll(fmt.Sprintf("%032b", keep), "1", "x")})
		}
		return external.Object{"leaf": fmt.Sprintf("%#x", function), "subleaf": fmt.Sprintf("%#x", index), "flags": flags, "modifiers": modifiers}
	}
	return external.Object{"cpuid_modifiers": []external.Object{
		leaf(0x1, 0, 0, map[string]uint32{"ecx": k.basicECX}),
		leaf(0x7, 0, significantIndex, map[string]uint32{"eax": 0, "ebx": k.structuredEBX, "ecx": 0, "edx": 0}),
		leaf(0xd, 0, significantIndex, map[string]uint32{"eax": k.components}),
		leaf(0xd, 1, significantIndex, map[string]uint32{"eax": 0, "ecx": 0}),
		leaf(0x80000001, 0, 0, map[string]uint32{"ecx": k.extendedECX, "edx": ^uint32(beyondProfilesEDX)}),
		leaf(0x80000008, 0, 0, map[string]uint32{"ebx": 0}),
	}}
}
