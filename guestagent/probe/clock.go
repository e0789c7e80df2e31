package probe

import (
	"errors"
	"math"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/cpulist"
)

const clockSourceDir = "/sys/devices/system/clocksource/clocksource0/"

// Clocks is a reading of each clock, or a difference between two readings.
type Clocks struct {
	// TSC is the CPU's own counter, in ticks.
	TSC                            int64
	Monotonic, Boottime, Raw, Wall time.Duration
}

func readClock(id int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(id, &now) // It cannot fail for these clocks.
	return time.Duration(now.Nano())
}

func readClocks() Clocks {
	return Clocks{
		TSC: int64(readCounter()), Raw: readClock(unix.CLOCK_MONOTONIC_RAW), Monotonic: readClock(unix.CLOCK_MONOTONIC),
		Boottime: readClock(unix.CLOCK_BOOTTIME), Wall: readClock(unix.CLOCK_REALTIME),
	}
}

// ReadClocks reads the clocks once.
var ReadClocks = define("read-clocks", func(*server, None) (Clocks, error) { return readClocks(), nil })

// ClockPair is the TSC and CLOCK_MONOTONIC_RAW at one instant.
type ClockPair struct {
	// TSC is off by at most Doubt ticks.
	TSC, Doubt int64
	Raw        time.Duration
}

// pairClocks takes the closest pair of several, because the thread can be preempted between two readings.
func pairClocks() ClockPair {
	best := ClockPair{Doubt: math.MaxInt64}
	for range 32 {
		before, raw, after := readCounter(), readClock(unix.CLOCK_MONOTONIC_RAW), readCounter()
		if half := (after - before + 1) / 2; half < uint64(best.Doubt) {
			best = ClockPair{TSC: int64(before + half), Doubt: int64(half), Raw: raw}
		}
	}
	return best
}

// PairClocks reads the TSC and the kernel's clock source together, as Linux's clock source watchdog does.
var PairClocks = define("pair-clocks", func(*server, None) (ClockPair, error) { return pairClocks(), nil })

// TSCRate returns the TSC's ticks per second, as measured against the kernel's clock.
var TSCRate = define("tsc-rate", func(*server, None) (float64, error) {
	first := pairClocks()
	time.Sleep(100 * time.Millisecond)
	last := pairClocks()
	return float64(last.TSC-first.TSC) / (last.Raw - first.Raw).Seconds(), nil
})

// ClockSources is the kernel's clock sources.
type ClockSources struct {
	Current   string
	Available []string
}

// UseClockSource switches to the named clock source, unless the name is empty.
var UseClockSource = define("use-clock-source", func(_ *server, name string) (ClockSources, error) {
	var err error
	if name != "" {
		err = os.WriteFile(clockSourceDir+"current_clocksource", []byte(name), 0)
	}
	return ClockSources{
		Current:   readLine(clockSourceDir + "current_clocksource"),
		Available: strings.Fields(readLine(clockSourceDir + "available_clocksource")),
	}, err
})

// SetWall sets the wall clock, so that a repair which leaves it alone cannot be right by chance.
var SetWall = define("set-wall", func(_ *server, now time.Time) (None, error) {
	spec := unix.NsecToTimespec(now.UnixNano())
	return None{}, unix.ClockSettime(unix.CLOCK_REALTIME, &spec)
})

// Sampled is what one VP saw by reading its clocks without a break.
type Sampled struct {
	VP      int
	Samples int
	// Smallest is each clock's smallest step from one reading to the next.
	Smallest Clocks
}

type samplerRun struct {
	stop atomic.Bool
	wait func() ([]Sampled, error)
}

// StartSamplers returns once every online VP is reading its clocks in a loop.
var StartSamplers = define("start-samplers", func(s *server, _ None) (None, error) {
	vps, err := cpulist.Online()
	if err != nil {
		return None{}, err
	}
	run := &samplerRun{}
	var started sync.WaitGroup
	started.Add(len(vps))
	run.wait = startOnEach(vps, func(vp int) (Sampled, error) {
		seen := Sampled{VP: vp, Smallest: Clocks{TSC: math.MaxInt64, Monotonic: math.MaxInt64, Boottime: math.MaxInt64}}
		last := readClocks()
		started.Done()
		// One more reading follows the stop, so even a starved thread spans the boundary.
		for stopping := false; !stopping; seen.Samples++ {
			stopping = run.stop.Load()
			now := readClocks()
			seen.Smallest.TSC = min(seen.Smallest.TSC, now.TSC-last.TSC)
			seen.Smallest.Monotonic = min(seen.Smallest.Monotonic, now.Monotonic-last.Monotonic)
			seen.Smallest.Boottime = min(seen.Smallest.Boottime, now.Boottime-last.Boottime)
			last = now
		}
		return seen, nil
	})
	started.Wait()
	s.samplers = run
	return None{}, nil
})

// StopSamplers returns what each VP saw.
var StopSamplers = define("stop-samplers", func(s *server, _ None) ([]Sampled, error) {
	if s.samplers == nil {
		return nil, errors.New("no samplers were started")
	}
	s.samplers.stop.Store(true)
	return s.samplers.wait()
})

func readFully(fd int, p []byte) error {
	for {
		if _, err := unix.Read(fd, p); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
