package probe

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestABlockWithAnySectorOfAnotherIsTorn(t *testing.T) {
	block, data, other := NewDiskBlock(300, 2), make([]byte, DiskBlockBytes), make([]byte, DiskBlockBytes)
	assert.Equal(t, BlankBlock, decodeDiskBlock(data))
	NewDiskBlock(300-DiskSlots, 2).encode(other)
	for at := 0; at < DiskBlockBytes; at += 512 {
		block.encode(data)
		assert.Equal(t, "block 300 of writer 2", decodeDiskBlock(data).String())
		copy(data[at:at+512], other[at:])
		assert.Equal(t, TornBlock, decodeDiskBlock(data))
	}
}

func TestALapFillsEachSlotOnce(t *testing.T) {
	slots := map[int]bool{}
	for number := range DiskSlots {
		slots[DiskSlot(number)] = true
	}
	assert.Len(t, slots, DiskSlots)
}
