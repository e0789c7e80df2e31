package mshv

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/mshv/internal/model"
)

func TestAHostWithoutTheCPUIDCallOffersTheSameCPU(t *testing.T) {
	want, err := openOn(t, strictModel(t)).Host()
	require.NoError(t, err)
	got, err := openOn(t, strictModel(t, model.NoCPUIDCall)).Host()
	require.NoError(t, err)
	assert.Equal(t, want, got)
	_, failures := diagnoseAll(t.Context(), strictModel(t, model.NoCPUIDCall))
	assert.Empty(t, failures)
}

func TestXSAVELoadsOnAHostWithAnotherLayout(t *testing.T) {
	const pkru, pattern = 9, "\x00\x55\xaa\x01"
	hosts := []*guest{bootSmall(t), bootOn(t, strictModel(t, model.HasMPX))}
	for i, from := range hosts {
		to := hosts[1-i]
		state := from.saved(t, 0)
		area := state.Portable.XSAVE
		require.Len(t, area, xsaveMinimum+256+8, "AVX and PKRU, and nothing that is hidden")
		copy(area[xsaveMinimum+256:], pattern)
		le.PutUint64(area[xsavePresentAt:], 1<<pkru)
		require.NoError(t, to.vps[0].Load(state))

		blob, err := to.vps[0].getBlob(blobXSAVE, to.xsaveSize)
		require.NoError(t, err)
		assert.Equal(t, xsaveMinimum+256+128*(1-i), bytes.Index(blob, []byte(pattern)), "MPX has 128 bytes between the two")
		assert.Equal(t, area, to.saved(t, 0).Portable.XSAVE)
	}
}

// Snapshots of format 1 may hold the blob as the hypervisor gave it.
func TestXSAVEInTheHostsOwnLayoutLoads(t *testing.T) {
	g := bootSmall(t)
	state := g.saved(t, 0)
	want := state.Portable.XSAVE
	var err error
	state.Portable.XSAVE, err = g.vps[0].getBlob(blobXSAVE, g.xsaveSize)
	require.NoError(t, err)
	require.NoError(t, g.vps[0].Load(state))
	assert.Equal(t, want, g.saved(t, 0).Portable.XSAVE)
}

func FuzzRepack(f *testing.F) {
	hypervisor, err := open(model.New())
	require.NoError(f, err)
	defer hypervisor.Close()
	host, err := hypervisor.Host()
	require.NoError(f, err)
	seed := make([]byte, xsaveMinimum+256)
	le.PutUint64(seed[xsaveLayoutAt:], compacted|0x7)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, area []byte) {
		components := host.CPU.XSAVEComponents()
		packed, err := repack(area, components, components, host.CPU.Leaves)
		if err != nil {
			require.ErrorIs(t, err, backend.ErrUnsupportedState)
			return
		}
		again, err := repack(packed, components, components, host.CPU.Leaves)
		require.NoError(t, err)
		assert.Equal(t, packed, again)
	})
}

func TestThePageWalk(t *testing.T) {
	const (
		table, page, linear = 0x100000, 0x1f0000, 0x8040_2034_56
		open                = pagePresent | pageWritable | pageUser
	)
	for name, c := range map[string]struct {
		paging paging
		leaf   uint64
		how    use
		marks  uint64 // zero if the access is denied
	}{
		"a read":                      {paging{levels: 4}, pagePresent, useRead, pageAccessed},
		"a write, with five levels":   {paging{levels: 5, user: true}, open, useWrite, pageAccessed | pageDirty},
		"an absent page":              {paging{levels: 4}, open &^ pagePresent, useRead, 0},
		"the kernel's page":           {paging{levels: 4, user: true}, open &^ pageUser, useRead, 0},
		"a read-only page":            {paging{levels: 4, protects: true}, pagePresent, useWrite, 0},
		"the same without protection": {paging{levels: 4}, pagePresent, useWrite, pageAccessed | pageDirty},
		"data as code":                {paging{levels: 4}, open | pageNoExecute, useExecute, 0},
	} {
		g := bootSmall(t)
		c.paging.partition, c.paging.root = g.partition, table
		var slot []byte
		for level := range c.paging.levels {
			slot = g.memory[table+level*pageSize+linear>>(3+9*(c.paging.levels-level))&511*8:]
			le.PutUint64(slot, uint64(table+(level+1)*pageSize|open))
		}
		le.PutUint64(slot, page|c.leaf)
		g.memory[page+linear%pageSize] = 0x5a
		found := c.paging.walk(linear, c.how)
		assert.Equal(t, c.marks != 0, slices.Contains(found[:min(len(found), 1)], 0x5a), name)
		assert.Equal(t, page|c.leaf|c.marks, le.Uint64(slot), name)
	}
}
