package harness

import (
	"context"
	"sync"
	"time"
)

const stallTick = 100 * time.Millisecond

// stallWatch notices when the host does not run the harness, by how late its own sleeps end.
type stallWatch struct {
	mu     sync.Mutex
	last   time.Time
	stalls []stall
}

type stall struct {
	ended  time.Time
	length time.Duration
}

func watchStalls(ctx context.Context) *stallWatch {
	w := &stallWatch{last: time.Now()}
	go func() {
		for ctx.Err() == nil {
			time.Sleep(stallTick)
			w.tick()
		}
	}()
	return w
}

func (w *stallWatch) tick() {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	if late := now.Sub(w.last) - stallTick; late > stallTick/10 {
		w.stalls = append(w.stalls, stall{now, late})
	}
	w.last = now
}

func (w *stallWatch) longestSince(since time.Time) (longest time.Duration) {
	// A stall that has only just ended may not have been seen yet.
	w.tick()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.stalls {
		if s.ended.After(since) {
			longest = max(longest, s.length)
		}
	}
	return longest
}
