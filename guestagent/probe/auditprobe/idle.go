package auditprobe

import (
	"time"

	"github.com/prometheus/procfs"
)

// AwaitIdle waits for at most patience until the guest has been mostly idle for a second.
func AwaitIdle(patience time.Duration) (bool, error) {
	const window, windows, leastShare = 500 * time.Millisecond, 2, 0.6
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return false, err
	}
	var idleBefore float64
	var before time.Time
	for quiet, deadline := 0, time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(window) {
		stat, err := proc.Stat()
		if err != nil {
			return false, err
		}
		if quiet++; stat.CPUTotal.Idle-idleBefore < leastShare*time.Since(before).Seconds() {
			quiet = 0
		}
		if quiet == windows {
			return true, nil
		}
		idleBefore, before = stat.CPUTotal.Idle, time.Now()
	}
	return false, nil
}
