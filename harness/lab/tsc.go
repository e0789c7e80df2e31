package lab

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

// tscKHzSince measures this host's TSC rate, which QEMU's software CPU hands on to the lab.
func tscKHzSince(first tscSample) uint64 {
	time.Sleep(tscInterval - time.Since(first.at))
	last := sampleTSC()
	return uint64(math.Round(float64(last.ticks-first.ticks) / last.at.Sub(first.at).Seconds() / 1000))
}
