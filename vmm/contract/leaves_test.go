package contract

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestNormalizeForgetsTheHostsCPU(t *testing.T) {
	for _, leaves := range []func(uint32) []Leaf{sapphireLeaves, genoaLeaves} {
		want := Normalize(leaves(0))
		for cpu := range uint32(256) {
			reported := leaves(cpu)
			slices.Reverse(reported)
			require.Equal(t, want, Normalize(reported))
		}
	}
	c := genoa().CPU
	require.Equal(t, uint32(0x800), c.leaf(1, 0).EBX)
	require.Zero(t, c.leaf(0x80000008, 0).ECX)
	require.Equal(t, uint32(0x163), c.leaf(0x8000001d, 1).EAX)
	for _, feature := range []string{"ht", "osxsave", "ospke", "cmp_legacy"} {
		require.NotContains(t, c.Features(), feature)
	}
}

func TestForVPOnIntel(t *testing.T) {
	vp := CPU{Leaves: sapphire().CPU.ForVP(4, 6)}
	require.Equal(t, uint32(0x04080800), vp.leaf(1, 0).EBX)
	require.Contains(t, vp.Features(), "ht")
	require.Equal(t, []uint32{0x1c000121, 0x1c01c163, 0}, []uint32{vp.leaf(4, 0).EAX, vp.leaf(4, 1).EAX, vp.leaf(4, 2).EAX})
	for _, function := range []uint32{0xb, 0x1f} {
		require.Subset(t, vp.Leaves, []Leaf{sub(function, 0, 0, 1, 0x100, 4), sub(function, 1, 3, 6, 0x201, 4), sub(function, 2, 0, 0, 2, 4)})
	}
	require.Zero(t, vp.leaf(0x80000008, 0).ECX)

	single := CPU{Leaves: haswell().CPU.ForVP(0, 1)}
	require.NotContains(t, single.Features(), "ht")
	require.Equal(t, sub(0xb, 1, 0, 1, 0x201, 0), single.leaf(0xb, 1))
	require.Nil(t, single.find(0x1f, 0), "that is above its highest leaf")
}

func TestForVPOnAMD(t *testing.T) {
	vp := CPU{Leaves: genoa().CPU.ForVP(4, 6)}
	require.Equal(t, uint32(0x04060800), vp.leaf(1, 0).EBX)
	require.Equal(t, uint32(0x3005), vp.leaf(0x80000008, 0).ECX)
	require.Equal(t, []uint32{0x121, 0x14163}, []uint32{vp.leaf(0x8000001d, 0).EAX, vp.leaf(0x8000001d, 1).EAX})
	require.Equal(t, plain(0x8000001e, 4, 4, 0, 0), vp.leaf(0x8000001e, 0))
}

func TestForVPWith256(t *testing.T) {
	for name, h := range allHosts() {
		for index := range 256 {
			vp := CPU{Leaves: h.CPU.ForVP(index, 256)}
			require.Equal(t, uint32(index)<<24|0xff0800, vp.leaf(1, 0).EBX, name)
			require.Equal(t, sub(0xb, 1, 8, 256, 0x201, uint32(index)), vp.leaf(0xb, 1), name)
			require.Equal(t, h.CPU.Leaves, Normalize(vp.Leaves), "%s: a count spilled into another field", name)
		}
	}
}

func TestValidate(t *testing.T) {
	for reason, spoil := range map[string]func(*CPU){
		"leaf 0x0 is missing":     func(c *CPU) { c.Leaves = nil },
		"limit of 240":            func(c *CPU) { c.Leaves = make([]Leaf, 241) },
		"0x7.1 appears twice":     func(c *CPU) { c.Leaves = append(c.Leaves, c.leaf(7, 1)) },
		"0x7.0 appears twice":     func(c *CPU) { c.Leaves = append(c.Leaves, Leaf{Function: 7}) },
		"is not indexed":          func(c *CPU) { c.find(1, 0).Index = 1 },
		"not printable":           func(c *CPU) { c.find(0, 0).EBX = 0x1b },
		"255 physical":            func(c *CPU) { c.find(0x80000008, 0).EAX |= 0xff },
		"component 18":            func(c *CPU) { c.find(0xd, 18).EAX = 0xffffffff },
		"component 3":             func(c *CPU) { c.find(0xd, 0).EAX |= 1 << 3 },
		"limit of 1024":           func(c *CPU) { c.MSRs = make([]uint32, 1025) },
		"0x11 is repeated or out": func(c *CPU) { c.MSRs = append(c.MSRs, 0x11) },
		"is zero":                 func(c *CPU) { c.TSCKilohertz = 0 },
		"no clock runs":           func(c *CPU) { c.APICKilohertz = 1 << 40 },
	} {
		c := sapphire().CPU
		spoil(&c)
		require.ErrorContains(t, c.Validate(), reason)
	}
}

func TestADamagedContractStaysValidWhenNarrowed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := sapphire().CPU
		for range rapid.IntRange(1, 4).Draw(t, "changes") {
			i := rapid.IntRange(0, len(c.Leaves)-1).Draw(t, "leaf")
			if r := rapid.IntRange(-1, 3).Draw(t, "register"); r < 0 {
				c.Leaves = slices.Delete(c.Leaves, i, i+1)
			} else {
				*c.Leaves[i].register(register(r)) = rapid.Uint32().Draw(t, "value")
			}
		}
		require.Empty(t, Compare(c, Host{CPU: c}))
		if c.Validate() != nil {
			return
		}
		require.LessOrEqual(t, len(c.ForVP(1, 2)), 256)
		lesser, err := c.Without("avx512f", "la57")
		require.NoError(t, err)
		require.NoError(t, lesser.Validate())
		if narrow, err := c.WithProfile("x86-64-v3"); err == nil {
			require.NoError(t, narrow.Validate())
		}
	})
}
