package inject

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSampleCalls(t *testing.T) {
	assert.Empty(t, sampleCalls(0))
	assert.Equal(t, []int{1}, sampleCalls(1))
	assert.Equal(t, []int{1, 2, 3, 4, 5}, sampleCalls(5))
	for _, calls := range []int{mostSwept, mostSwept + 1, 500, 1 << 30} {
		sample := sampleCalls(calls)
		assert.Len(t, slices.Compact(slices.Clone(sample)), mostSwept, calls)
		assert.True(t, slices.IsSorted(sample), calls)
		assert.Equal(t, []int{1, calls}, []int{sample[0], sample[mostSwept-1]})
	}
}
