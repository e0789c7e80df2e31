package qemu

import (
	"math"
	"time"
)

// tscInterval gives a rate that is right to a few parts per million.
const tscInterval = 50 * time.Millisecond

// readTSC is written in assembly.
func readTSC() uint64

type tscSample struct {
	ticks uint64
	at    time.Time
}

// sampleTSC pairs the TSC with the clock. It keeps the tightest of many tries, since any one may be
// preempted.
func sampleTSC() tscSample {
	var best tscSample
	narrowest := uint64(math.MaxUint64)
	for range 200 {
		before := readTSC()
		now := time.Now()
		if width := readTSC() - before; width < narrowest {
			narrowest, best = width, tscSample{before + width/2, now}
		}
	}
	return best
}

// MeasureTSC begins to measure this host's TSC rate, which TCG passes on to the lab. Calling kHz ends that.
func MeasureTSC() (kHz func() uint64) {
	first := sampleTSC()
	return func() uint64 {
		time.Sleep(tscInterval - time.Since(first.at))
		last := sampleTSC()
		return uint64(math.Round(float64(last.ticks-first.ticks) / last.at.Sub(first.at).Seconds() / 1000))
	}
}
