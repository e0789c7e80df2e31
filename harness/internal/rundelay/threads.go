package rundelay

import (
	"os"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"github.com/clonecheck/clonecheck/internal/proctree"
)

// Descendants returns the Meter of this process's descendants. Between two readings it grows by the longest time
// for which any one of their threads was ready to run but had no core, or by as much as floor grew. The pressure of
// a whole host averages over its cores, and so hides a thread that waits for one of many.
func Descendants(floor Meter) Meter {
	var mu sync.Mutex
	var total time.Duration
	lastFloor, last := floor(), runDelays()
	return func() time.Duration {
		mu.Lock()
		defer mu.Unlock()
		nowFloor, now := floor(), runDelays()
		longest := nowFloor - lastFloor
		for thread, delay := range now {
			longest = max(longest, delay-last[thread])
		}
		lastFloor, last = nowFloor, now
		total += longest
		return total
	}
}

// runDelays goes by thread ID. A process or thread that ends meanwhile is left out.
func runDelays() map[int]time.Duration {
	delays := map[int]time.Duration{}
	family, _ := proctree.Descendants(os.Getpid(), nil)
	for _, pid := range family {
		threads, _ := procfs.AllThreads(pid)
		for _, thread := range threads {
			if stat, err := thread.Schedstat(); err == nil {
				delays[thread.PID] = time.Duration(stat.WaitingNanoseconds)
			}
		}
	}
	return delays
}
