package contract

import (
	"fmt"
	"iter"
	"slices"
)

const (
	// legacyComponents are x87 and SSE, which lie in the fixed part of an XSAVE area.
	legacyComponents = 0b11
	// fixedXSAVESize is that part with the header.
	fixedXSAVESize = 576
)

// componentOwners gives the features of which an XSAVE component needs at least one.
var componentOwners = map[uint32][]string{
	2: {"avx"}, 3: {"mpx"}, 4: {"mpx"}, 5: {"avx512f"}, 6: {"avx512f"}, 7: {"avx512f"},
	8: {"intel_pt"}, 9: {"pku"}, 10: {"enqcmd"}, 11: {"shstk", "ibt"}, 12: {"shstk", "ibt"},
	14: {"uintr"}, 15: {"arch_lbr"}, 17: {"amx_tile"}, 18: {"amx_tile"}, 19: {"apx"}, 62: {"lwp"},
}

// XCR0 returns the XSAVE components that a guest may enable. It is zero for a CPU without XSAVE.
func (c CPU) XCR0() uint64 {
	l := c.leaf(leafXSAVE, 0)
	return uint64(l.EDX)<<32 | uint64(l.EAX)
}

// XSAVESize returns the size of an XSAVE area in the standard form that holds every component in XCR0.
func (c CPU) XSAVESize() int {
	size := fixedXSAVESize
	for component := range extendedComponents(c.XCR0()) {
		l := c.leaf(leafXSAVE, component)
		size = max(size, int(l.EBX)+int(l.EAX))
	}
	return size
}

// XSAVEComponents returns the user and supervisor components together.
func (c CPU) XSAVEComponents() uint64 {
	l := c.leaf(leafXSAVE, 1)
	return c.XCR0() | uint64(l.EDX)<<32 | uint64(l.ECX)
}

// extendedComponents yields those in mask that have a CPUID leaf of their own.
func extendedComponents(mask uint64) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for component := uint32(2); component < 64; component++ {
			if mask>>component&1 != 0 && !yield(component) {
				return
			}
		}
	}
}

// keepComponents narrows the XSAVE leaves to mask. Offsets stay, because the hardware fixes them.
func (c *CPU) keepComponents(mask uint64) {
	if !c.has("xsave") {
		c.Leaves = slices.DeleteFunc(c.Leaves, func(l Leaf) bool { return l.Function == leafXSAVE })
		return
	}
	mask |= legacyComponents
	c.Leaves = slices.DeleteFunc(c.Leaves, func(l Leaf) bool {
		return l.Function == leafXSAVE && mask>>l.Index&1 == 0
	})
	if supervisor := c.find(leafXSAVE, 1); supervisor != nil {
		supervisor.ECX &= uint32(mask)
		supervisor.EDX &= uint32(mask >> 32)
	}
	if user := c.find(leafXSAVE, 0); user != nil {
		user.EAX &= uint32(mask)
		user.EDX &= uint32(mask >> 32)
		user.ECX = uint32(c.XSAVESize())
	}
	c.normalizeXSAVESizes()
}

// normalizeXSAVESizes replaces the two sizes that follow the current XCR0, which a hypervisor computes
// as the guest runs.
func (c *CPU) normalizeXSAVESizes() {
	if user := c.find(leafXSAVE, 0); user != nil {
		user.EBX = user.ECX
	}
	const compactedForms, aligned = 1<<1 | 1<<3, 1 << 1
	if forms := c.find(leafXSAVE, 1); forms != nil && forms.Indexed {
		forms.EBX = 0
		if forms.EAX&compactedForms == 0 {
			return
		}
		forms.EBX = fixedXSAVESize
		for component := range extendedComponents(c.XSAVEComponents()) {
			l := c.leaf(leafXSAVE, component)
			if l.ECX&aligned != 0 {
				forms.EBX = (forms.EBX + 63) &^ 63
			}
			forms.EBX += l.EAX
		}
	}
}

func (c CPU) validateXSAVE() error {
	for component := range extendedComponents(c.XCR0()) {
		l := c.leaf(leafXSAVE, component)
		if l.EAX == 0 || l.EBX < fixedXSAVESize || uint64(l.EBX)+uint64(l.EAX) > maxXSAVESize {
			return fmt.Errorf("XSAVE component %d cannot have %d bytes at offset %d", component, l.EAX, l.EBX)
		}
	}
	return nil
}
