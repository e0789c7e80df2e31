package runner

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
)

// Batch is jobs for one worker.
type Batch = []worker.Job

// Queue holds batches by the pace of their cases; see harness.Case.
type Queue struct {
	Long, Usual, Waiting, Filling []Batch
}

// leastWaiting is the number of waiting cases whose idle time pays for a filler's lab and templates.
const leastWaiting = 3

func queueOf(cases []harness.Case, rounds int, s *setup.Setup) (q Queue) {
	var waiting, filling int
	for _, c := range cases {
		if c.Waits {
			waiting++
		} else if c.Fills {
			filling++
		}
	}
	// A worker boots its templates again when the round changes, so repeats keep their order.
	fills := s.Fills && rounds == 1 && waiting >= leastWaiting && filling > 0
	for round := range rounds {
		for _, c := range cases {
			list := &q.Usual
			switch {
			case fills && c.Waits:
				list = &q.Waiting
			case fills && c.Fills:
				list = &q.Filling
			case c.Long && s.Workers > 1:
				list = &q.Long
			}
			*list = append(*list, Batch{{Case: c.ID, Round: round}})
		}
	}
	return q
}

func (q *Queue) size() int { return len(q.Long) + len(q.Usual) + len(q.Waiting) + len(q.Filling) }

// take gives odd workers the end of the usual batches. Neighbouring jobs share templates, so fewer are built twice.
func (q *Queue) take(index int) Batch {
	switch {
	case len(q.Long) > 0:
		return takeFirst(&q.Long)
	case len(q.Usual) > 0 && index%2 == 1:
		return takeLast(&q.Usual)
	case len(q.Usual) > 0:
		return takeFirst(&q.Usual)
	case len(q.Filling) > 0:
		return takeFirst(&q.Filling)
	}
	return takeLast(&q.Waiting)
}

func takeFirst(list *[]Batch) (batch Batch) {
	if len(*list) > 0 {
		batch, *list = (*list)[0], (*list)[1:]
	}
	return batch
}

func takeLast(list *[]Batch) (batch Batch) {
	if last := len(*list) - 1; last >= 0 {
		batch, *list = (*list)[last], (*list)[:last]
	}
	return batch
}
