package probe

import (
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/cpulist"
)

// onVP runs work on a thread that is pinned to a VP.
func onVP(vp int, work func() error) error { return <-startOnVP(vp, work) }

func startOnVP(vp int, work func() error) <-chan error {
	done := make(chan error, 1)
	go func() {
		// Never unlocked: the thread ends with the goroutine, and takes its affinity and priority with it.
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread cannot end, so hold it while another one does the work.
			defer runtime.UnlockOSThread()
			done <- onVP(vp, work)
			return
		}
		var only unix.CPUSet
		only.Set(vp)
		if err := unix.SchedSetaffinity(0, &only); err != nil {
			done <- fmt.Errorf("moving to VP %d: %w", vp, err)
			return
		}
		done <- work()
	}()
	return done
}

// startOnEach runs work on each of the VPs at once, and returns a function that waits for their results.
func startOnEach[Result any](vps []int, work func(vp int) (Result, error)) func() ([]Result, error) {
	// Each thread may spin or block while it holds a processor of Go's scheduler.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), len(vps)+2))
	results := make([]Result, len(vps))
	var threads []<-chan error
	for i, vp := range vps {
		threads = append(threads, startOnVP(vp, func() (err error) {
			results[i], err = work(vp)
			return err
		}))
	}
	return func() (_ []Result, first error) {
		for _, thread := range threads {
			if err := <-thread; first == nil {
				first = err
			}
		}
		return results, first
	}
}

func onEachOnline[Result any](work func(vp int) (Result, error)) ([]Result, error) {
	vps, err := cpulist.Online()
	if err != nil {
		return nil, err
	}
	return startOnEach(vps, work)()
}

// takeVP puts the calling thread above all others, even the kernel's interrupt threads.
func takeVP() error {
	return os.NewSyscallError("sched_setattr", unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: 99}, 0))
}

// yieldVP undoes takeVP. Go's runtime spins at times, and would then hold up the whole VP.
func yieldVP() error {
	return os.NewSyscallError("sched_setattr", unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_NORMAL}, 0))
}

// sleepOnVP sleeps on a timer of the calling thread's VP. Go's own timers may be served by another thread.
func sleepOnVP(d time.Duration) {
	// A signal only shortens the sleep.
	_ = unix.Nanosleep(new(unix.NsecToTimespec(d.Nanoseconds())), nil)
}
