package probe

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCompareRegisters(t *testing.T) {
	tiles := bytes.Repeat([]byte{0xa5}, 8192)
	zeros := make([]byte, len(tiles))
	compare := func(before, after []byte) Registers { return compareRegisters("tiles", tiles, before, after) }

	assert.Equal(t, Registers{Class: "tiles", Taken: true}, compare(tiles, tiles))
	assert.Equal(t, "tiles at byte 1280 is 0000000000000000, not a5a5a5a5a5a5a5a5", compare(tiles, slices.Concat(tiles[:1280], zeros[1280:])).Change)
	assert.Equal(t, "tiles at byte 8191 is a4, not a5", compare(tiles, append(slices.Clone(tiles[:8191]), 0xa4)).Change)
	assert.Equal(t, Registers{Class: "tiles"}, compare(zeros, zeros), "registers that never held the pattern neither lost nor kept it")
	assert.False(t, compareRegisters("none", nil, nil, nil).Taken)
}
