package contract

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
)

// CPUID functions.
const (
	leafVendor        = 0x0
	leafBasic         = 0x1
	leafCaches        = 0x4
	leafStructured    = 0x7
	leafTopology      = 0xb
	leafXSAVE         = 0xd
	leafTLBs          = 0x18
	leafCoreType      = 0x1a
	leafTiles         = 0x1d
	leafTileMultiply  = 0x1e
	leafTopologyV2    = 0x1f
	leafAVX10         = 0x24
	leafHypervisor    = 0x40000000
	leafExtendedRange = 0x80000000
	leafExtended      = 0x80000001
	leafWidths        = 0x80000008
	leafAMDCaches     = 0x8000001d
	leafAMDIdentity   = 0x8000001e
	leafAMDTopology   = 0x80000026
)

type register int

const (
	eax register = iota
	ebx
	ecx
	edx
)

func (r register) String() string { return [...]string{"eax", "ebx", "ecx", "edx"}[r] }

func (l *Leaf) register(r register) *uint32 {
	return [...]*uint32{&l.EAX, &l.EBX, &l.ECX, &l.EDX}[r]
}

func (l Leaf) answers(function, index uint32) bool {
	return l.Function == function && (!l.Indexed || l.Index == index)
}

// find points into c.Leaves, or is nil.
func (c CPU) find(function, index uint32) *Leaf {
	for i := range c.Leaves {
		if c.Leaves[i].answers(function, index) {
			return &c.Leaves[i]
		}
	}
	return nil
}

// leaf is all zeros if the contract does not have it.
func (c CPU) leaf(function, index uint32) Leaf {
	if l := c.find(function, index); l != nil {
		return *l
	}
	return Leaf{}
}

func (c CPU) clone() CPU {
	c.Leaves, c.MSRs = slices.Clone(c.Leaves), slices.Clone(c.MSRs)
	return c
}

func sortLeaves(leaves []Leaf) {
	slices.SortFunc(leaves, func(a, b Leaf) int {
		return cmp.Or(cmp.Compare(a.Function, b.Function), cmp.Compare(a.Index, b.Index))
	})
}

func text(words ...uint32) string {
	var data []byte
	for _, word := range words {
		data = binary.LittleEndian.AppendUint32(data, word)
	}
	return string(data)
}

// Vendor returns the processor's vendor string, such as "GenuineIntel".
func (c CPU) Vendor() string {
	l := c.find(leafVendor, 0)
	if l == nil {
		return ""
	}
	return text(l.EBX, l.EDX, l.ECX)
}

func (c CPU) hypervisor() string {
	l := c.leaf(leafHypervisor, 0)
	return text(l.EBX, l.ECX, l.EDX)
}

// widths returns the number of bits in a usable physical address and in a linear one.
func (c CPU) widths() (physical, linear uint32) {
	sizes := c.leaf(leafWidths, 0).EAX
	// Bits 16-23, where set, say that the hypervisor can map less than the processor can address.
	return cmp.Or(sizes>>16&0xff, sizes&0xff), sizes >> 8 & 0xff
}

// Limits on a contract. KVM takes 256 leaves, and ForVP adds some.
const (
	maxLeaves    = 240
	maxMSRs      = 1024
	maxXSAVESize = 64 << 10
)

// Validate rejects a contract that no backend could have made. Call it on one read from a snapshot.
func (c CPU) Validate() error {
	if err := cmp.Or(c.validateLeaves(), c.validateMSRs(), c.validateRates()); err != nil {
		return fmt.Errorf("invalid CPU contract: %w", err)
	}
	return nil
}

func (c CPU) validateLeaves() error {
	if len(c.Leaves) > maxLeaves {
		return fmt.Errorf("%d CPUID leaves are more than the limit of %d", len(c.Leaves), maxLeaves)
	}
	for i, l := range c.Leaves {
		if !l.Indexed && l.Index != 0 {
			return fmt.Errorf("CPUID leaf %#x has index %d but is not indexed", l.Function, l.Index)
		}
		for _, earlier := range c.Leaves[:i] {
			if earlier.answers(l.Function, l.Index) || l.answers(earlier.Function, earlier.Index) {
				return fmt.Errorf("CPUID leaf %#x.%d appears twice", l.Function, l.Index)
			}
		}
	}
	for _, function := range []uint32{leafVendor, leafBasic, leafWidths} {
		if c.find(function, 0) == nil {
			return fmt.Errorf("CPUID leaf %#x is missing", function)
		}
	}
	if slices.ContainsFunc([]byte(c.Vendor()), func(b byte) bool { return b < ' ' || b > '~' }) {
		return fmt.Errorf("the vendor %q is not printable", c.Vendor())
	}
	if physical, linear := c.widths(); min(physical, linear) < 32 || max(physical, linear) > 64 {
		return fmt.Errorf("addresses cannot have %d physical and %d linear bits", physical, linear)
	}
	return c.validateXSAVE()
}

func (c CPU) validateMSRs() error {
	if len(c.MSRs) > maxMSRs {
		return fmt.Errorf("%d MSRs are more than the limit of %d", len(c.MSRs), maxMSRs)
	}
	for i := 1; i < len(c.MSRs); i++ {
		if c.MSRs[i] <= c.MSRs[i-1] {
			return fmt.Errorf("MSR %#x is repeated or out of order", c.MSRs[i])
		}
	}
	return nil
}

func (c CPU) validateRates() error {
	if c.TSCKilohertz == 0 || c.APICKilohertz == 0 {
		return errors.New("the TSC rate or the APIC timer's is zero")
	}
	if rate := max(c.TSCKilohertz, c.APICKilohertz); rate > math.MaxInt32 {
		return fmt.Errorf("no clock runs at %d kHz", rate)
	}
	return nil
}
