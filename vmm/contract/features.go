package contract

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
)

// featureWord is one CPUID register of feature bits.
type featureWord struct {
	function, index uint32
	register        register
	// hypervisor is the signature under which the word has this meaning, if that matters.
	hypervisor string
	names      [32]string
}

// in points to the word in c.Leaves, or is nil.
func (w *featureWord) in(c CPU) *uint32 {
	l := c.find(w.function, w.index)
	if l == nil || l.Index != w.index || w.hypervisor != "" && w.hypervisor != c.hypervisor() {
		return nil
	}
	return l.register(w.register)
}

func (w *featureWord) value(c CPU) uint32 {
	if value := w.in(c); value != nil {
		return *value
	}
	return 0
}

// named yields the number and the name of each bit that is set.
func (w *featureWord) named(set uint32) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for bit, name := range w.names {
			if set>>bit&1 == 0 {
				continue
			}
			if name == "" {
				name = fmt.Sprintf("cpuid.%#x.%d.%v.%d", w.function, w.index, w.register, bit)
			}
			if !yield(bit, name) {
				return
			}
		}
	}
}

var knownFeatures = sync.OnceValue(func() map[string]bool {
	known := map[string]bool{}
	for i := range featureWords {
		for _, name := range featureWords[i].names {
			known[name] = name != ""
		}
	}
	return known
})

func (c CPU) featureSet() map[string]bool {
	set := map[string]bool{}
	for i := range featureWords {
		word := &featureWords[i]
		for _, name := range word.named(word.value(c)) {
			set[name] = true
		}
	}
	return set
}

func (c CPU) has(feature string) bool { return c.featureSet()[feature] }

// Features returns the names of the CPU's features, sorted. They are spelled as in /proc/cpuinfo; a bit
// that has no name is given by its place, as in "cpuid.0x7.1.edx.23".
func (c CPU) Features() []string { return slices.Sorted(maps.Keys(c.featureSet())) }

// Without returns the CPU less the named features and all that depends on them: other features, leaves,
// XSAVE components and MSRs. A feature that it lacks already is no error, but an unknown name is.
func (c CPU) Without(features ...string) (CPU, error) {
	present := c.featureSet()
	gone := map[string]bool{}
	var remove func(string)
	remove = func(name string) {
		gone[name] = true
		for _, dependent := range dependents[name] {
			remove(dependent)
		}
	}
	for _, name := range features {
		if !knownFeatures()[name] && !present[name] {
			return CPU{}, fmt.Errorf("unknown CPU feature %q: use its name in /proc/cpuinfo, such as avx2", name)
		}
		remove(name)
	}
	// Something goes when one of its owners is removed and no other is left.
	orphaned := func(owners []string) bool {
		return slices.ContainsFunc(owners, func(name string) bool { return gone[name] }) &&
			!slices.ContainsFunc(owners, func(name string) bool { return present[name] && !gone[name] })
	}

	c = c.clone()
	c.keepFeatures(func(name string) bool { return !gone[name] })
	c.Leaves = slices.DeleteFunc(c.Leaves, func(l Leaf) bool { return gone[leafOwners[l.Function]] })
	c.MSRs = slices.DeleteFunc(c.MSRs, func(index uint32) bool { return orphaned(msrOwners(index)) })
	components := c.XSAVEComponents()
	for component, owners := range componentOwners {
		if orphaned(owners) {
			components &^= 1 << component
		}
	}
	if components != c.XSAVEComponents() || gone["xsave"] {
		c.keepComponents(components)
	}
	if _, linear := c.widths(); gone["la57"] && linear > fourLevelWidth {
		sizes := c.find(leafWidths, 0)
		sizes.EAX = sizes.EAX&^0xff00 | fourLevelWidth<<8
	}
	return c, nil
}

// fourLevelWidth is the width of a linear address without five-level paging.
const fourLevelWidth = 48

func (c *CPU) keepFeatures(keep func(name string) bool) {
	for i := range featureWords {
		word := &featureWords[i]
		for bit, name := range word.named(word.value(*c)) {
			if !keep(name) {
				*word.in(*c) &^= 1 << bit
			}
		}
	}
}
