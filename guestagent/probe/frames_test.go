package probe

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestATallyTellsIntactFramesFromCorruptOnes(t *testing.T) {
	var tally Tally
	changed, other := NumberedFrame(1, 4), NumberedFrame(1, 5)
	changed[40]++
	other[etherTypeOffset]++
	for _, frame := range [][]byte{NumberedFrame(1, 7), NumberedFrame(1, 3), NumberedFrame(2, 0), changed, NumberedFrame(1, 6)[:20], append(NumberedFrame(1, 8), 0), other, nil} {
		tally.Add(frame)
	}
	arrivals := tally.Arrivals()
	assert.Equal(t, map[uint32]Flow{1: {2, 3, 7}, 2: {1, 0, 0}}, arrivals.Flows)
	assert.Equal(t, 3, arrivals.Corrupt)
	assert.Regexp(t, "^frame 4 .* from byte 40$", arrivals.FirstCorrupt)
}

func FuzzTally(f *testing.F) {
	f.Add(NumberedFrame(1, 2))
	f.Add([]byte(frameStart))
	f.Fuzz(func(t *testing.T, frame []byte) {
		var tally Tally
		tally.Add(frame)
		for id, flow := range tally.Arrivals().Flows {
			assert.Equal(t, NumberedFrame(id, flow.Lowest), frame)
		}
	})
}
