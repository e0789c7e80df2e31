package contract

import (
	"math/bits"
	"slices"
)

// Bits that describe the topology or the current CR4, and promise nothing.
const (
	basicOSXSAVE     = 1 << 27 // leaf 1, ECX
	basicManyThreads = 1 << 28 // leaf 1, EDX
	structuredOSPKE  = 1 << 4  // leaf 7, ECX
	structuredHybrid = 1 << 15 // leaf 7, EDX
	extendedCoresAMD = 1 << 1  // leaf 0x80000001, ECX

	// cacheSharing is the fields of a cache's EAX that count threads and cores.
	cacheSharing = 0xffffc000
)

// Normalize turns CPUID as a hypervisor reports it into a contract's Leaves. It removes the host's
// topology and whatever identifies the processor that answered, and sorts the rest.
func Normalize(leaves []Leaf) []Leaf {
	c := CPU{Leaves: slices.DeleteFunc(slices.Clone(leaves), func(l Leaf) bool {
		return slices.Contains([]uint32{leafTopology, leafTopologyV2, leafCoreType, leafAMDTopology}, l.Function)
	})}
	for i := range c.Leaves {
		l := &c.Leaves[i]
		if !l.Indexed {
			l.Index = 0
		}
		switch l.Function {
		case leafBasic:
			l.EBX &= 0xffff
			l.ECX &^= basicOSXSAVE
			l.EDX &^= basicManyThreads
		case leafCaches, leafAMDCaches:
			l.EAX &^= cacheSharing
		case leafStructured:
			if l.Index == 0 {
				l.ECX &^= structuredOSPKE
				l.EDX &^= structuredHybrid
			}
		case leafTLBs:
			l.EDX &^= cacheSharing
		case leafExtended:
			l.ECX &^= extendedCoresAMD
		case leafWidths:
			l.ECX = 0
		case leafAMDIdentity:
			*l = Leaf{Function: leafAMDIdentity}
		}
	}
	c.normalizeXSAVESizes()
	sortLeaves(c.Leaves)
	return c.Leaves
}

// ForVP returns CPUID for the VP whose APIC ID is index, in one socket of count single-threaded cores
// that share only their last cache.
func (c CPU) ForVP(index, count int) []Leaf {
	id, cores := uint32(index), uint32(max(count, 1))
	idBits := uint32(bits.Len32(cores - 1))
	ids := uint32(1) << idBits
	amd := c.Vendor() == "AuthenticAMD" || c.Vendor() == "HygonGenuine"

	leaves := Normalize(c.Leaves)
	for i := range leaves {
		l := &leaves[i]
		cacheType, cacheLevel := l.EAX&0x1f, l.EAX>>5&7
		switch {
		case l.Function == leafBasic:
			// Intel counts the IDs that are set aside, and AMD the threads that exist.
			threads := ids
			if amd {
				threads = cores
			}
			l.EBX |= id<<24 | min(threads, 0xff)<<16
			if cores > 1 {
				l.EDX |= basicManyThreads
			}
		case l.Function == leafCaches && cacheType != 0:
			l.EAX |= min(ids-1, 0x3f) << 26
			if cacheLevel >= 3 {
				l.EAX |= min(ids-1, 0xfff) << 14
			}
		case l.Function == leafAMDCaches && cacheType != 0 && cacheLevel >= 3:
			l.EAX |= min(cores-1, 0xfff) << 14
		case l.Function == leafExtended && amd && cores > 1:
			l.ECX |= extendedCoresAMD
		case l.Function == leafWidths && amd:
			l.ECX = idBits<<12 | min(cores-1, 0xff)
		case l.Function == leafAMDIdentity:
			l.EAX, l.EBX = id, id&0xff
		}
	}
	const threadLevel, coreLevel = 1 << 8, 2 << 8
	for _, function := range []uint32{leafTopology, leafTopologyV2} {
		if c.leaf(leafVendor, 0).EAX >= function {
			leaves = append(leaves,
				Leaf{Function: function, Indexed: true, Index: 0, EBX: 1, ECX: threadLevel, EDX: id},
				Leaf{Function: function, Indexed: true, Index: 1, EAX: idBits, EBX: cores, ECX: coreLevel | 1, EDX: id},
				Leaf{Function: function, Indexed: true, Index: 2, ECX: 2, EDX: id})
		}
	}
	sortLeaves(leaves)
	return leaves
}
