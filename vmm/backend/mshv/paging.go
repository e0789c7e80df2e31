package mshv

import "errors"

// The VMM walks the guest's page tables itself. The hypervisor's translation fails on a table that lies in movable
// memory and has not been faulted in.

// use is what the guest does with memory.
type use int

const (
	useRead use = iota
	useWrite
	useExecute
)

// Bits of a page table entry.
const (
	pagePresent   = 1 << 0
	pageWritable  = 1 << 1
	pageUser      = 1 << 2
	pageAccessed  = 1 << 5
	pageDirty     = 1 << 6
	pageLarge     = 1 << 7
	pageFrame     = 0x000f_ffff_ffff_f000
	pageNoExecute = 1 << 63
)

// paging is how a VP translates addresses at one moment.
type paging struct {
	*partition
	root uint64
	// levels is zero while paging is off.
	levels int
	// user says that the VP runs in ring 3, and protects that read-only pages bind the kernel too.
	user, protects bool
}

func (v *vp) pagingAt(m *message) (paging, error) {
	const enabled, writeProtect, fiveLevels, privilege = 1 << 31, 1 << 16, 1 << 12, 3
	values, err := v.get(regCR0, regCR3, regCR4)
	if err != nil {
		return paging{}, err
	}
	cr0, cr3, cr4 := values[0][0], values[1][0], values[2][0]
	p := paging{partition: v.partition, root: cr3, user: m.state()&privilege == privilege, protects: cr0&writeProtect != 0}
	switch {
	case cr0&enabled == 0:
	case m.state()&stateLongMode == 0:
		return p, errors.New("the guest uses 32-bit paging, which the VMM cannot walk")
	case cr4&fiveLevels != 0:
		p.levels = 5
	default:
		p.levels = 4
	}
	return p, nil
}

// walk returns the RAM from a linear address to the end of its page, or nil if the guest may not use it in this way.
// It marks the entries as the processor would.
func (p paging) walk(linear uint64, how use) []byte {
	if p.levels == 0 {
		return p.ram(linear)
	}
	needed := uint64(pagePresent)
	if p.user {
		needed |= pageUser
	}
	if how == useWrite && (p.user || p.protects) {
		needed |= pageWritable
	}
	table := p.root & pageFrame
	for shift := 3 + 9*p.levels; ; shift -= 9 {
		slot := p.ram(table + linear>>shift&511*8)
		if slot == nil {
			return nil
		}
		entry := wordAt(slot).Load()
		if entry&needed != needed || how == useExecute && entry&pageNoExecute != 0 {
			return nil
		}
		wordAt(slot).Or(pageAccessed)
		table = entry & pageFrame
		if shift == 12 || entry&pageLarge != 0 {
			if how == useWrite {
				wordAt(slot).Or(pageDirty)
			}
			offset := uint64(1)<<shift - 1
			return p.ram(table&^offset | linear&offset)
		}
	}
}

// translate returns the RAM behind size bytes at a linear address, up to the first page that has none or
// that the guest may not use in this way.
func (v *vp) translate(m *message, linear uint64, size int, how use) (pieces [][]byte, err error) {
	tables, err := v.pagingAt(m)
	for err == nil && size > 0 {
		piece := tables.walk(linear, how)
		if piece == nil {
			break
		}
		piece = piece[:min(len(piece), size)]
		pieces, linear, size = append(pieces, piece), linear+uint64(len(piece)), size-len(piece)
	}
	return pieces, err
}
