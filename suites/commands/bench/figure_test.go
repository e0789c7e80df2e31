package bench

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPercentilesAreByNearestRank(t *testing.T) {
	var descending []float64
	for value := 200; value > 0; value-- {
		descending = append(descending, float64(value))
	}
	assert.InDelta(t, 100, percentile(descending, 50), 0)
	assert.InDelta(t, 198, percentile(descending, 99), 0)
	assert.InDelta(t, 2, percentile([]float64{9, 1, 2}, 50), 0)
	assert.InDelta(t, 9, percentile([]float64{9, 1, 2}, 99), 0)
	assert.InDelta(t, 7, percentile([]float64{7}, 50), 0)
}
