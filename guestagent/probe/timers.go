package probe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/cpulist"
)

// TimerResult is one VP's sleep.
type TimerResult struct {
	VP int
	// Late is from the deadline to the thread's waking, on the monotonic clock.
	Late time.Duration
}

// TimersMark appears on the console once every timer of ArmTimers has fired. Asking the guest about them could
// rearm one that was lost.
const TimersMark = "[timers fired]"

// lateUnit is the interval of a timer. The kernel counts the intervals that have begun when the thread wakes, and arms
// none before that. A reading in Go would include the thread's wait for the runtime, which in a new clone is long.
const lateUnit = time.Millisecond

// ArmTimers puts a thread to sleep on each online VP until the given time from now has passed. It returns
// the deadline, on the monotonic clock.
var ArmTimers = define("arm-timers", func(s *server, delay time.Duration) (time.Duration, error) {
	vps, err := cpulist.Online()
	if err != nil {
		return 0, err
	}
	deadline := readClock(unix.CLOCK_MONOTONIC) + delay
	var armed sync.WaitGroup
	armed.Add(len(vps))
	var mu sync.Mutex
	var fired []TimerResult
	var failed error
	s.timers = func() ([]TimerResult, error) {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(fired), failed
	}
	startOnEach(vps, func(vp int) (None, error) {
		// A timerfd starts its timer on this VP before the call returns, which a sleep could not show.
		timer, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
		if err == nil {
			defer unix.Close(timer)
			err = unix.TimerfdSettime(timer, unix.TFD_TIMER_ABSTIME, &unix.ItimerSpec{
				Value: unix.NsecToTimespec(int64(deadline)), Interval: unix.NsecToTimespec(int64(lateUnit)),
			}, nil)
		}
		armed.Done()
		// Its waking then waits for nothing but the timer.
		expirations := make([]byte, 8)
		if err = errors.Join(err, takeVP()); err == nil {
			err = readFully(timer, expirations)
		}
		late := lateUnit * time.Duration(binary.NativeEndian.Uint64(expirations))
		err = errors.Join(err, yieldVP())
		mu.Lock()
		defer mu.Unlock()
		if fired = append(fired, TimerResult{VP: vp, Late: late}); err == nil && len(fired) == len(vps) {
			err = printToConsole(TimersMark)
		}
		failed = errors.Join(failed, err)
		return None{}, nil
	})
	armed.Wait()
	return deadline, nil
})

// AwaitTimers waits for at most the given time for the timers, and returns those that have fired.
var AwaitTimers = define("await-timers", func(s *server, timeout time.Duration) (fired []TimerResult, _ error) {
	if s.timers == nil {
		return nil, errors.New("no timers were armed")
	}
	vps, err := cpulist.Online()
	if err != nil {
		return nil, err
	}
	spinUntil(timeout, func() bool {
		fired, err = s.timers()
		return err != nil || len(fired) == len(vps)
	})
	return fired, err
})

// spinUntil waits for at most timeout. Only a spin is sure to end in a guest that has lost its timers.
func spinUntil(timeout time.Duration, holds func() bool) {
	// The last look comes after the deadline.
	for deadline := time.Now().Add(timeout); ; _, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) {
		if expired := time.Now().After(deadline); holds() || expired {
			return
		}
	}
}

// ticker is a thread that does nothing but sleep, so that its VP always has a timer about to fall due.
type ticker struct {
	vp    int
	wakes atomic.Int64
}

// StartTickers starts a ticker with the given sleep on each online VP but the probe's own. They never stop,
// and a second call only changes their sleep.
var StartTickers = define("start-tickers", func(s *server, sleep time.Duration) (None, error) {
	if s.tickerSleep.Store(int64(sleep)); s.tickers != nil {
		return None{}, nil
	}
	vps, err := cpulist.Online()
	if err != nil {
		return None{}, err
	}
	byVP := map[int]*ticker{}
	for _, vp := range vps[1:] {
		byVP[vp] = &ticker{vp: vp}
		s.tickers = append(s.tickers, byVP[vp])
	}
	startOnEach(vps[1:], func(vp int) (None, error) {
		for {
			sleepOnVP(time.Duration(s.tickerSleep.Load()))
			byVP[vp].wakes.Add(1)
		}
	})
	return None{}, nil
})

// StuckTickers waits for at most the given time for each ticker to sleep and wake again, and returns the VPs of
// those that did not. It sends those VPs no interrupt.
var StuckTickers = define("stuck-tickers", func(s *server, timeout time.Duration) (stuck []int, _ error) {
	if s.tickers == nil {
		return nil, errors.New("no tickers were started")
	}
	var before []int64
	for _, t := range s.tickers {
		before = append(before, t.wakes.Load())
	}
	spinUntil(timeout, func() bool {
		stuck = stuck[:0]
		for i, t := range s.tickers {
			// The first count may be of a sleep that had ended already.
			if t.wakes.Load() < before[i]+2 {
				stuck = append(stuck, t.vp)
			}
		}
		return len(stuck) == 0
	})
	return stuck, nil
})

// WatchLockups has the kernel log a soft lockup when a busy VP has not scheduled for the given time, an even
// number of seconds. It returns false if the kernel has no such detector.
var WatchLockups = define("watch-lockups", func(_ *server, after time.Duration) (bool, error) {
	if readLine("/proc/sys/kernel/soft_watchdog") != "1" {
		return false, nil
	}
	// The soft limit is twice the threshold.
	return true, os.WriteFile("/proc/sys/kernel/watchdog_thresh", fmt.Append(nil, int(after.Seconds())/2), 0)
})
