package runner

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
)

func TestLongBatchesStartFirstAndTheRestComeFromBothEnds(t *testing.T) {
	cases := []harness.Case{{ID: "a"}, {ID: "long 1", Long: true}, {ID: "b"}, {ID: "c"}, {ID: "long 2", Long: true}, {ID: "d"}}
	queue := queueOf(cases, 1, &setup.Setup{Workers: 2})
	var order []string
	for _, index := range []int{1, 1, 1, 0, 1, 0} {
		order = append(order, queue.take(index)[0].Case)
	}
	assert.Equal(t, []string{"long 1", "long 2", "d", "a", "c", "b"}, order)
	assert.Nil(t, queue.take(0))
}

func TestWaitsAreFilledOnlyWhereThatPaysAndNoCaseIsLost(t *testing.T) {
	cases := []harness.Case{{ID: "fills", Fills: true}, {ID: "usual"}, {ID: "1", Waits: true}, {ID: "2", Waits: true}, {ID: "3", Waits: true}}
	lab := &setup.Setup{Workers: 2, Fills: true}
	assert.Empty(t, queueOf(cases, 1, &setup.Setup{Workers: 2}).Waiting, "on hardware")
	assert.Empty(t, queueOf(cases, 2, lab).Waiting, "with repeats")
	assert.Empty(t, queueOf(cases[:4], 1, lab).Waiting, "with few waits")
	assert.Empty(t, queueOf(cases[1:], 1, lab).Waiting, "with nothing to fill them")

	queue := queueOf(cases, 1, lab)
	assert.Len(t, queue.Waiting, 3)
	var order []string
	for batch := queue.take(1); batch != nil; batch = queue.take(1) {
		order = append(order, batch[0].Case)
	}
	assert.Equal(t, []string{"usual", "fills", "3", "2", "1"}, order)
}
