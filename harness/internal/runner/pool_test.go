package runner

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/harness/internal/worker"
)

func TestLongBatchesStartFirstAndTheRestComeFromBothEnds(t *testing.T) {
	pool := &Pool{Long: 2}
	for _, id := range []string{"long 1", "long 2", "a", "b", "c", "d"} {
		pool.queue = append(pool.queue, []worker.Job{{Case: id}})
	}
	var order []string
	for _, index := range []int{1, 1, 1, 0, 1, 0} {
		order = append(order, pool.take(index)[0].Case)
	}
	assert.Equal(t, []string{"long 1", "long 2", "d", "a", "c", "b"}, order)
	assert.Nil(t, pool.take(0))
}
