package contract

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// The fixtures are written by hand after the vendors' manuals, as a hypervisor would report each
// processor from the last of the host's CPUs. They were not captured from hardware.

func plain(function, a, b, c, d uint32) Leaf {
	return Leaf{Function: function, EAX: a, EBX: b, ECX: c, EDX: d}
}

func sub(function, index, a, b, c, d uint32) Leaf {
	return Leaf{Function: function, Index: index, Indexed: true, EAX: a, EBX: b, ECX: c, EDX: d}
}

func vendorLeaf(highest uint32, vendor string) Leaf {
	word := func(i int) uint32 { return binary.LittleEndian.Uint32([]byte(vendor[4*i:])) }
	return plain(0, highest, word(0), word(2), word(1))
}

var (
	kvmLeaves  = []Leaf{plain(0x40000000, 0x40000001, 0x4b4d564b, 0x564b4d56, 0x4d), plain(0x40000001, 0x0100184b, 0, 0, 0)}
	commonMSRs = []uint32{0x11, 0x12, 0x174, 0x1a0, 0x277, 0x2ff, 0x4b564d01, 0x4b564d05, 0xc0000081, 0xc0000102, 0xc0000103}
)

func host(leaves []Leaf, msrs ...uint32) Host {
	msrs = slices.Concat(commonMSRs, msrs)
	slices.Sort(msrs)
	return Host{MaxVPs: 255, CPU: CPU{
		Leaves: Normalize(slices.Concat(leaves, kvmLeaves)), MSRs: msrs, TSCKilohertz: 2_000_000, APICKilohertz: 1_000_000,
	}}
}

// nehalem has level 2, and no XSAVE.
func nehalem() Host {
	return host([]Leaf{
		vendorLeaf(0xb, "GenuineIntel"),
		plain(1, 0x106a5, 0x07100800, 0x81b82201, 0x1f8bfbff),
		sub(4, 0, 0x1c004121, 0x01c0003f, 0x3f, 0), sub(4, 1, 0x1c03c163, 0x03c0003f, 0x1fff, 2), sub(4, 2, 0, 0, 0, 0),
		plain(6, 4, 0, 0, 0), sub(0xb, 0, 1, 2, 0x100, 7), sub(0xb, 1, 4, 8, 0x201, 7),
		plain(0x80000000, 0x80000008, 0, 0, 0), plain(0x80000001, 0, 0, 1, 0x28100800), plain(0x80000008, 0x3024, 0, 0, 0),
	})
}

// haswell has level 3.
func haswell() Host {
	return host([]Leaf{
		vendorLeaf(0xd, "GenuineIntel"),
		plain(1, 0x306c3, 0x07100800, 0xfffa3203, 0x1f8bfbff),
		sub(4, 0, 0x1c004121, 0x01c0003f, 0x3f, 0), sub(4, 1, 0x1c03c163, 0x03c0003f, 0x1fff, 6), sub(4, 2, 0, 0, 0, 0),
		plain(6, 4, 0, 0, 0), sub(7, 0, 0, 0x7ab, 0, 0x04000400), sub(0xb, 0, 1, 2, 0x100, 7),
		sub(0xd, 0, 7, 832, 832, 0), sub(0xd, 1, 1, 0, 0, 0), sub(0xd, 2, 256, 576, 0, 0),
		plain(0x80000000, 0x80000008, 0, 0, 0), plain(0x80000001, 0, 0, 0x21, 0x2c100800), plain(0x80000008, 0x3027, 0, 0, 0),
	}, 0x3b, 0x48)
}

// sapphireLeaves has AVX-512, AMX and five-level paging, on a host of 256 CPUs.
func sapphireLeaves(cpu uint32) []Leaf {
	return []Leaf{
		vendorLeaf(0x1f, "GenuineIntel"),
		plain(1, 0x806f8, cpu<<24|0x800800, 0xfffa3203, 0x1f8bfbff),
		sub(4, 0, 0xfc004121, 0x02c0003f, 0x3f, 0), sub(4, 1, 0xfc1fc163, 0x0380003f, 0x1bfff, 4), sub(4, 2, 0, 0, 0, 0),
		plain(6, 4, 0, 0, 0),
		sub(7, 0, 2, 0xf1bf07ab, 0x1b415f7e, 0xafc14410), sub(7, 1, 0x1c30, 0, 0, 0), sub(7, 2, 0, 0, 0, 0x17),
		sub(0xb, 0, 1, 2, 0x100, cpu), sub(0xb, 1, 7, 128, 0x201, cpu),
		sub(0xd, 0, 0x602e7, 2696+cpu, 11008, 0), sub(0xd, 1, 0x1f, 2440+cpu, 0, 0),
		sub(0xd, 2, 256, 576, 0, 0), sub(0xd, 5, 64, 1088, 0, 0), sub(0xd, 6, 512, 1152, 0, 0), sub(0xd, 7, 1024, 1664, 0, 0),
		sub(0xd, 9, 8, 2688, 0, 0), sub(0xd, 17, 64, 2752, 2, 0), sub(0xd, 18, 8192, 2816, 6, 0),
		plain(0x1a, cpu<<24, 0, 0, 0),
		sub(0x1d, 0, 1, 0, 0, 0), sub(0x1d, 1, 0x04002000, 0x00080040, 16, 0), sub(0x1e, 0, 0, 0x4010, 0, 0),
		sub(0x1f, 0, 1, 2, 0x100, cpu), sub(0x1f, 1, 7, 128, 0x201, cpu),
		plain(0x80000000, 0x80000008, 0, 0, 0), plain(0x80000001, 0, 0, 0x121, 0x2c100800),
		plain(0x80000007, 0, 0, 0, 0x100), plain(0x80000008, 0x3934, 0x0100d200, 0, 0),
	}
}

func sapphire() Host {
	return host(sapphireLeaves(255), 0x3b, 0x48, 0xe1, 0x10a, 0x1c4, 0x1c5, 0xda0, 0x7777)
}

// genoaLeaves is AMD's, on a host of 256 CPUs. Its AVX-512 state lies lower than Intel's.
func genoaLeaves(cpu uint32) []Leaf {
	return []Leaf{
		vendorLeaf(0x10, "AuthenticAMD"),
		plain(1, 0xa10f11, cpu<<24|0xff0800, 0xfffa3203, 0x178bfbff),
		plain(6, 4, 0, 0, 0), sub(7, 0, 1, 0xf1bf07ab, 0x00415f5e, 0x10), sub(7, 1, 0x20, 0, 0, 0),
		sub(0xb, 0, 1, 2, 0x100, cpu), sub(0xb, 1, 8, 256, 0x201, cpu),
		sub(0xd, 0, 0x2e7, 2440, 2440, 0), sub(0xd, 1, 0xf, 2440, 0, 0), sub(0xd, 2, 256, 576, 0, 0),
		sub(0xd, 5, 64, 832, 0, 0), sub(0xd, 6, 512, 896, 0, 0), sub(0xd, 7, 1024, 1408, 0, 0), sub(0xd, 9, 8, 2432, 0, 0),
		plain(0x80000000, 0x80000026, 0, 0, 0), plain(0x80000001, 0xa10f11, 0, 0x004003f3, 0x2fd3fbff),
		plain(0x80000007, 0, 0, 0, 0x100), plain(0x80000008, 0x3934, 0x0302d205, 0x80ff, 0),
		sub(0x8000001d, 0, 0x4121, 0x01c0003f, 0x3f, 0), sub(0x8000001d, 1, 0x3c163, 0x03c0003f, 0x7fff, 1),
		sub(0x8000001d, 2, 0, 0, 0, 0), plain(0x8000001e, cpu, 0x100|cpu/2, cpu/128, 0),
		plain(0x80000021, 0x18000145, 0, 0, 0), sub(0x80000026, 0, 1, 2, 0x100, cpu),
	}
}

func genoa() Host { return host(genoaLeaves(255), 0x3b, 0x48, 0xda0, 0xc0010015, 0xc001011f) }

func allHosts() map[string]Host {
	return map[string]Host{"nehalem": nehalem(), "haswell": haswell(), "sapphire": sapphire(), "genoa": genoa()}
}

func without(t *testing.T, c CPU, features ...string) CPU {
	t.Helper()
	c, err := c.Without(features...)
	require.NoError(t, err)
	require.NoError(t, c.Validate())
	return c
}

func withProfile(t *testing.T, h Host, name string) CPU {
	t.Helper()
	c, err := h.CPU.WithProfile(name)
	require.NoError(t, err)
	require.NoError(t, c.Validate())
	return c
}

func kinds(mismatches []Mismatch) []MismatchKind {
	var all []MismatchKind
	for _, m := range mismatches {
		all = append(all, m.Kind)
	}
	return slices.Compact(all)
}
