package rundelay

import (
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"github.com/prometheus/procfs"
)

// labFile exists only in a lab. It holds the last reading that the lab's host has sent.
const labFile = "/.clonecheck/run-delay"

// Host is the Meter of this machine. In a lab it is the time for which the lab's host kept the lab
// waiting, up to a second late. Elsewhere it is the "some" total of /proc/pressure/cpu, and zero if the kernel has none.
var Host Meter = func() time.Duration {
	if text, err := os.ReadFile(labFile); err == nil {
		total, _ := time.ParseDuration(string(text))
		return total
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0
	}
	pressure, err := proc.PSIStatsForResource("cpu")
	if err != nil || pressure.Some == nil {
		return 0
	}
	return time.Duration(pressure.Some.Total) * time.Microsecond
}

// Publish sets what Host returns in every process of a lab. Only the lab's init calls it.
func Publish(total time.Duration) error {
	return renameio.WriteFile(labFile, []byte(total.String()), 0o444, renameio.WithTempDir(filepath.Dir(labFile)))
}

// Process returns the Meter of a process whose work is done by one thread, such as an emulator: the time
// for which its busiest thread was ready to run but had no core. It stands still once the process has gone.
func Process(pid int) Meter {
	var mu sync.Mutex
	var total time.Duration
	return func() time.Duration {
		threads, _ := procfs.AllThreads(pid)
		var busiest procfs.ProcSchedstat
		for _, thread := range threads {
			if stat, err := thread.Schedstat(); err == nil && stat.RunningNanoseconds > busiest.RunningNanoseconds {
				busiest = stat
			}
		}
		mu.Lock()
		defer mu.Unlock()
		total = max(total, time.Duration(busiest.WaitingNanoseconds))
		return total
	}
}
