package harness

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
)

const (
	loadTick = 100 * time.Millisecond
	// longStall is far more than a busy scheduler keeps a thread waiting.
	longStall = 250 * time.Millisecond
	// meterTick is how often the meter is read. In a lab it changes once a second.
	meterTick = 500 * time.Millisecond
	// recently is the span from which the host's present load is judged.
	recently = 10 * time.Second
	// remembered is how long readings are kept. No measurement of a bound is longer.
	remembered = 10 * time.Minute
	// maxSlowdown limits how far Patience grows on a busy host.
	maxSlowdown = 5
)

// loadWatch records the two ways in which a host holds a guest back: stalls, which show in how late the
// watch's own sleeps end, and run-queue delay, which the meter shows.
type loadWatch struct {
	meter rundelay.Meter

	mu     sync.Mutex
	last   time.Time
	stalls []reading
	delays []reading
}

// reading is the length of a stall that ended at a time, or the meter's value at that time.
type reading struct {
	at    time.Time
	value time.Duration
}

func newLoadWatch(meter rundelay.Meter) *loadWatch {
	now := time.Now()
	return &loadWatch{meter: meter, last: now, delays: []reading{{now, meter()}}}
}

// start watches until ctx ends. The time since the last watch is no stall.
func (w *loadWatch) start(ctx context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.last = time.Now()
	go func() {
		for time.Sleep(loadTick); ctx.Err() == nil; time.Sleep(loadTick) {
			w.tick()
		}
	}()
}

func (w *loadWatch) tick() {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	if late := now.Sub(w.last) - loadTick; late > loadTick/10 {
		w.stalls = append(w.stalls, reading{now, late})
	}
	w.last = now
	if now.Sub(w.delays[len(w.delays)-1].at) >= meterTick {
		old := func(r reading) bool { return now.Sub(r.at) > remembered }
		w.delays = append(slices.DeleteFunc(w.delays, old), reading{now, w.meter()})
		w.stalls = slices.DeleteFunc(w.stalls, old)
	}
}

// stalledWithin returns the most time that stalls took from any one span of that length since a moment. A stalled
// host may run for an instant and stall again, so long stalls add up. Short ones are only jitter, and do not.
func (w *loadWatch) stalledWithin(span time.Duration, since time.Time) (most time.Duration) {
	// A stall that has only just ended may not have been seen yet.
	w.tick()
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, first := range w.stalls {
		if !first.at.After(since) {
			continue
		}
		sum, end := first.value, first.at.Add(span-first.value)
		for _, next := range w.stalls[i+1:] {
			if next.at.After(end) {
				break
			}
			if next.value >= longStall {
				sum += next.value
			}
		}
		most = max(most, sum)
	}
	return most
}

// delayShare returns the share of time, below 1, that run-queue delay took between the last reading before
// since and the newest one.
func (w *loadWatch) delayShare(since time.Time) float64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	after, _ := slices.BinarySearchFunc(w.delays, since, func(r reading, at time.Time) int { return r.at.Compare(at) })
	first, last := w.delays[max(after-1, 0)], w.delays[len(w.delays)-1]
	// The meter may lag by a second, so a shorter span would overstate the share.
	span := max(last.at.Sub(first.at), 2*time.Second)
	return min(max(float64(last.value-first.value)/float64(span), 0), 1-1.0/rundelay.MaxStretch)
}

// slowdown returns how many times longer work takes at the host's present load.
func (w *loadWatch) slowdown() float64 {
	return min(1/(1-w.delayShare(time.Now().Add(-recently))), maxSlowdown)
}
