package devmem

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func findIn(t *testing.T, cells, compatible, reg string) (uint64, bool) {
	root := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(root, "node"), 0o755))
	for name, content := range map[string]string{"#address-cells": cells, "node/compatible": compatible, "node/reg": reg} {
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o644))
	}
	return findNode(root, "microsoft,vmgenid")
}

func TestANodesAddressHasTheRootsCells(t *testing.T) {
	const reg = "\x00\x00\x00\x01\x80\x00\x00\x10"
	for cells, want := range map[string]uint64{"\x00\x00\x00\x01": 1, "\x00\x00\x00\x02": 0x180000010} {
		address, found := findIn(t, cells, "other\x00microsoft,vmgenid\x00", reg)
		assert.True(t, found)
		assert.Equal(t, want, address)
	}
	_, found := findIn(t, "\x00\x00\x00\x02", "microsoft,vmgenid2\x00", reg)
	assert.False(t, found)
}

func FuzzFindNode(f *testing.F) {
	f.Add("\x00\x00\x00\x02", "\x00\x00\x00\x01")
	f.Fuzz(func(t *testing.T, cells, reg string) {
		if _, found := findIn(t, cells, "microsoft,vmgenid", reg); found {
			assert.GreaterOrEqual(t, len(reg), 4*int(cells[3]))
		}
	})
}
