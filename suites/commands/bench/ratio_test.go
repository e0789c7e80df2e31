package bench

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheIntervalHasTheRanksOfTheSignTest(t *testing.T) {
	for samples, rank := range map[int]int{1: 0, 5: 0, 6: 1, 9: 2, 20: 6, 30: 10, 100: 40, 1000: 469} {
		assert.Equal(t, rank, intervalRank(samples), samples)
	}
}

func TestDriftThatHitsBothTargetsLeavesTheRatio(t *testing.T) {
	var first, other Sheet
	for i, ratio := range []float64{0.5, 0.1, 0.9, 0.4, 0.3, 0.6, 0.2, 0.8, 0.7} {
		slowness := float64(1 + 100*i)
		first.add(restoreTime, "ms", ratio*slowness)
		first.add("VM exits", "", 7)
		other.add(restoreTime, "ms", slowness)
	}
	assert.Equal(t, &Ratio{P50: 0.5, Low: 0.2, High: 0.8, Rounds: 9}, RestoreRatio(first, other))
	assert.Equal(t, &Ratio{P50: 0.5, Rounds: 3}, RestoreRatio(first, other[:3]))
	assert.Nil(t, RestoreRatio(first, nil))
}
