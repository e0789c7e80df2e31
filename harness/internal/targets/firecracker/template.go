package firecracker

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/clonecheck/clonecheck/harness/adapter"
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

// leaf is the bits that a profile keeps in some registers of a CPUID leaf.
type leaf struct {
	function, index, flags uint32
	registers              map[string]uint32
}

func (k kept) leaves() []leaf {
	const significantIndex = 1
	return []leaf{
		{0x1, 0, 0, map[string]uint32{"ecx": k.basicECX}},
		{0x7, 0, significantIndex, map[string]uint32{"eax": 0, "ebx": k.structuredEBX, "ecx": 0, "edx": 0}},
		{0xd, 0, significantIndex, map[string]uint32{"eax": k.components}},
		{0xd, 1, significantIndex, map[string]uint32{"eax": 0, "ecx": 0}},
		{0x80000001, 0, 0, map[string]uint32{"ecx": k.extendedECX, "edx": ^uint32(beyondProfilesEDX)}},
		{0x80000008, 0, 0, map[string]uint32{"ebx": 0}},
	}
}

// template returns the custom CPU template that clears every feature beyond a profile. The user's own modifiers follow it.
func template(profile string) external.Object {
	var leaves []external.Object
	for _, l := range profiles[profile].leaves() {
		var modifiers []external.Object
		for register, keep := range l.registers {
			// In a bitmap, x leaves a bit as the host has it.
			modifiers = append(modifiers, external.Object{"register": register, "bitmap": "0b" + strings.ReplaceAll(fmt.Sprintf("%032b", keep), "1", "x")})
		}
		leaves = append(leaves, external.Object{"leaf": fmt.Sprintf("%#x", l.function), "subleaf": fmt.Sprintf("%#x", l.index), "flags": l.flags, "modifiers": modifiers})
	}
	return external.Object{"cpuid_modifiers": leaves}
}

// rulesOut lists what the user's CPU template or balloon leaves no room for.
func rulesOut(settings external.Settings) map[adapter.Capability]string {
	ruled := map[adapter.Capability]string{}
	if name, ok := settings.Requests["machine-config"]["cpu_template"].(string); ok && name != "None" {
		ruled[adapter.CPUProfiles] = "a CPU profile would replace your cpu_template " + name
	}
	for field, own := range map[string]string{"amount_mib": "0", "stats_polling_interval_s": "1"} {
		if value, set := settings.Requests["balloon"][field]; set && fmt.Sprint(value) != own {
			ruled[adapter.HasBalloon] = "the cases need a balloon with amount_mib 0 and stats_polling_interval_s 1, and yours differs"
		}
	}
	for _, profile := range slices.Sorted(maps.Keys(profiles)) {
		if where := conflict(settings.Requests["cpu-config"], profiles[profile]); where != "" {
			ruled[adapter.ProfileCapability(profile)] = fmt.Sprintf("your cpu-config is at odds with the CPU profile %s in %s", profile, where)
		}
	}
	return ruled
}

// conflict names a register in which the user's template sets a bit that the profile clears, or clears one that it keeps.
func conflict(config external.Object, profile kept) string {
	var user struct {
		Leaves []struct {
			Leaf, Subleaf string
			Modifiers     []struct{ Register, Bitmap string }
		} `json:"cpuid_modifiers"`
	}
	text, _ := json.Marshal(config) // It came from JSON.
	_ = json.Unmarshal(text, &user) // Firecracker says what is wrong with a template.
	number := func(text string) uint32 {
		value, _ := strconv.ParseUint(text, 0, 32)
		return uint32(value)
	}
	for _, theirs := range user.Leaves {
		for _, ours := range profile.leaves() {
			if number(theirs.Leaf) != ours.function || number(theirs.Subleaf) != ours.index {
				continue
			}
			for _, modifier := range theirs.Modifiers {
				bits := strings.TrimPrefix(modifier.Bitmap, "0b")
				set := number("0b" + strings.ReplaceAll(bits, "x", "0"))
				cleared := number("0b" + strings.NewReplacer("0", "1", "1", "0", "x", "0").Replace(bits))
				if keep, touched := ours.registers[modifier.Register]; touched && set&^keep|cleared&keep != 0 {
					return fmt.Sprintf("%s of CPUID leaf %#x", strings.ToUpper(modifier.Register), ours.function)
				}
			}
		}
	}
	return ""
}
