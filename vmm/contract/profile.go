package contract

import (
	"fmt"
	"slices"
	"strings"
)

// profile is a CPU that many models can honour. It keeps no feature of the hardware that it does not
// also require, so every host of one vendor that meets it derives the same features.
type profile struct {
	name          string
	features      []string
	components    uint64
	physicalWidth uint32
}

var (
	// systemFeatures is the x86-64 baseline and what Linux expects of every 64-bit PC.
	systemFeatures = strings.Fields(`fpu de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36
		clflush mmx fxsr sse sse2 syscall nx rdtscp lm`)
	levelTwo   = slices.Concat(systemFeatures, strings.Fields("cx16 lahf_lm popcnt pni ssse3 sse4_1 sse4_2"))
	levelThree = slices.Concat(levelTwo, strings.Fields("avx avx2 bmi1 bmi2 f16c fma abm movbe xsave"))

	// emulatedFeatures come from the backend, whatever the hardware, so a profile keeps those on offer.
	emulatedFeatures = strings.Fields(`hypervisor x2apic tsc_deadline_timer arat
		kvmclock kvmclock2 kvmclock_stable kvm_nop_io_delay kvm_pv_eoi`)

	// The widths are those of the narrowest processors of each level.
	profiles = []profile{
		{name: "x86-64-v2", features: levelTwo, physicalWidth: 36},
		{name: "x86-64-v3", features: levelThree, components: 0b111, physicalWidth: 39},
	}
)

// Profiles returns the names that WithProfile takes.
func Profiles() []string {
	var names []string
	for _, p := range profiles {
		names = append(names, p.name)
	}
	return names
}

// WithProfile narrows a host's CPU to a profile, so that a guest's snapshot restores on any model of the
// same vendor that meets the profile.
func (c CPU) WithProfile(name string) (CPU, error) {
	i := slices.IndexFunc(profiles, func(p profile) bool { return p.name == name })
	if i < 0 {
		return CPU{}, fmt.Errorf("unknown CPU profile %q: use %s", name, strings.Join(Profiles(), " or "))
	}
	p := profiles[i]
	if lacks := p.lacking(c); len(lacks) > 0 {
		return CPU{}, fmt.Errorf("this host is below CPU profile %s: it lacks %s", name, strings.Join(lacks, ", "))
	}

	c = c.clone()
	c.Profile = name
	c.narrowLeaves()
	c.keepFeatures(func(name string) bool {
		// Hyper-V's bits have no names, and are all the backend's own doing.
		hyperV := c.hypervisor() == signatureHyperV && strings.HasPrefix(name, "cpuid.0x4000")
		return hyperV || slices.Contains(p.features, name) || slices.Contains(emulatedFeatures, name)
	})
	c.keepComponents(p.components)
	c.find(leafWidths, 0).EAX = fourLevelWidth<<8 | p.physicalWidth
	kept := c.featureSet()
	c.MSRs = slices.DeleteFunc(c.MSRs, func(index uint32) bool {
		return !slices.ContainsFunc(msrOwners(index), func(owner string) bool { return kept[owner] })
	})
	return c, nil
}

func (p profile) lacking(host CPU) []string {
	present := host.featureSet()
	lacks := slices.DeleteFunc(slices.Clone(p.features), func(name string) bool { return present[name] })
	if missing := p.components &^ host.XCR0(); missing != 0 {
		lacks = append(lacks, fmt.Sprintf("XSAVE components %#x", missing))
	}
	if physical, linear := host.widths(); physical < p.physicalWidth || linear < fourLevelWidth {
		lacks = append(lacks, fmt.Sprintf("%d-bit physical and %d-bit linear addresses", p.physicalWidth, fourLevelWidth))
	}
	return lacks
}

// narrowLeaves keeps the leaves that identify the processor, its caches and the hypervisor, and those
// that hold a profile's features.
func (c *CPU) narrowLeaves() {
	c.Leaves = slices.DeleteFunc(c.Leaves, func(l Leaf) bool {
		switch l.Function {
		case leafVendor, leafBasic, 0x2, leafCaches, 0x6, leafXSAVE:
			return false
		case leafStructured:
			return l.Index != 0
		}
		return l.Function < leafHypervisor || l.Function > leafWidths
	})
	for function, highest := range map[uint32]uint32{leafVendor: leafXSAVE, leafStructured: 0, leafExtendedRange: leafWidths} {
		if l := c.find(function, 0); l != nil {
			l.EAX = min(l.EAX, highest)
		}
	}
}
