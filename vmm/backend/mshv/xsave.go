package mshv

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/vmm/contract"
)

// The hypervisor's XSAVE blob has the compacted form, with room for each component of this host's, hidden ones included.
// A snapshot holds only those of its contract, so that it loads on another model.
const (
	xsavePresentAt = 512
	xsaveLayoutAt  = 520
	// xsaveMinimum is the legacy area and the header.
	xsaveMinimum = 576
	compacted    = 1 << 63
	// legacyComponents are x87 and SSE.
	legacyComponents = 0b11
)

// extent is where a component lies in an area.
type extent struct{ start, end int }

// extents places the components of a layout, whose sizes are in the host's CPUID, and returns the area's size too.
func extents(layout uint64, native []contract.Leaf) (places map[uint32]extent, size int, err error) {
	const aligned = 1 << 1
	places, size = map[uint32]extent{}, xsaveMinimum
	for component := uint32(2); component < 63; component++ {
		if layout>>component&1 == 0 {
			continue
		}
		at := slices.IndexFunc(native, func(l contract.Leaf) bool { return l.Function == leafXSAVE && l.Index == component })
		if at < 0 {
			return nil, 0, fmt.Errorf("has room for component %d, which this host's CPUID does not describe", component)
		}
		if native[at].ECX&aligned != 0 {
			size = (size + 63) &^ 63
		}
		places[component] = extent{size, size + int(native[at].EAX)}
		size = places[component].end
	}
	return places, size, nil
}

// repack gives an area another layout. Only the components in kept are carried over, and the others are in their initial state.
func repack(area []byte, layout, kept uint64, native []contract.Leaf) ([]byte, error) {
	if len(area) < xsaveMinimum || le.Uint64(area[xsaveLayoutAt:])&compacted == 0 {
		return nil, unsupported("its XSAVE area does not have the compacted form")
	}
	had := le.Uint64(area[xsaveLayoutAt:])
	from, needed, err := extents(had, native)
	if err != nil {
		return nil, unsupported("its XSAVE area %v", err)
	}
	if len(area) < needed || slices.ContainsFunc(area[needed:], func(b byte) bool { return b != 0 }) {
		return nil, unsupported("its XSAVE area has %d bytes, and its components take %d", len(area), needed)
	}
	to, size, err := extents(layout, native)
	if err != nil {
		return nil, fmt.Errorf("the XSAVE area %w", err)
	}
	present := le.Uint64(area[xsavePresentAt:]) & (had&kept | legacyComponents)
	if lost := present &^ (layout | legacyComponents); lost != 0 {
		return nil, unsupported("this host has no room for its XSAVE components %#x", lost)
	}
	packed := make([]byte, size)
	copy(packed, area[:xsavePresentAt])
	le.PutUint64(packed[xsavePresentAt:], present)
	le.PutUint64(packed[xsaveLayoutAt:], layout|compacted)
	for component, place := range to {
		if source, ok := from[component]; ok && kept>>component&1 != 0 {
			copy(packed[place.start:place.end], area[source.start:source.end])
		}
	}
	return packed, nil
}

func (v *vp) saveXSAVE() ([]byte, error) {
	p := v.partition
	blob, err := v.getBlob(blobXSAVE, p.xsaveSize)
	if err != nil {
		return nil, err
	}
	// What follows the last component is undefined.
	if _, size, err := extents(le.Uint64(blob[xsaveLayoutAt:]), p.native); err == nil {
		blob = blob[:min(size, len(blob))]
	}
	components := p.config.CPU.XSAVEComponents()
	return repack(blob, components|legacyComponents, components, p.native)
}

// xsaveBlob returns a saved area in the layout that this VP's has.
func (v *vp) xsaveBlob(area []byte) ([]byte, error) {
	p := v.partition
	own, err := v.getBlob(blobXSAVE, p.xsaveSize)
	if err != nil {
		return nil, err
	}
	packed, err := repack(area, le.Uint64(own[xsaveLayoutAt:]), p.config.CPU.XSAVEComponents(), p.native)
	if err != nil {
		return nil, err
	}
	return append(packed, make([]byte, max(p.xsaveSize-len(packed), 0))...), nil
}
