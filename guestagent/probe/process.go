package probe

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/initramfs/early"
)

// The probe, its workload and its hook are the program that called Start, under these names.
const (
	probeName    = "clonecheck-probe"
	workloadName = "clonecheck-probe-workload"
	hookName     = "clonecheck-probe-hook"
)

// Main must come early in the main of a program that calls Start. It returns at once, unless this process
// is one of the probe's, in a guest that was booted to have them.
func Main() {
	var run func(early.Params) error
	switch filepath.Base(os.Args[0]) {
	case probeName:
		run = serve
	case workloadName:
		run = runWorkload
	case hookName:
		run = runHook
	default:
		return
	}
	params, err := early.ReadParams()
	if err != nil || params["probe"] == "" || params["role"] != "guest" {
		return
	}
	early.CalmRuntime()
	if err := run(params); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", os.Args[0], err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Start starts the probe if the kernel command line has clonecheck.probe=ADDRESS. With clonecheck.proxy too,
// the calling process and all that it starts from now on are traced. It is for a guest's PID 1.
func Start() error {
	params, err := early.ReadParams()
	if err != nil || params["probe"] == "" {
		return err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "tracer")
	defer theirs.Close()
	cmd, err := self(probeName)
	if err != nil {
		return err
	}
	cmd.ExtraFiles = []*os.File{theirs}
	// The probe keeps to VP 0, which leaves the others truly idle.
	if err := onVP(0, cmd.Start); err != nil {
		return fmt.Errorf("starting the probe: %w", err)
	}
	if params["proxy"] == "" {
		return nil
	}
	listener, err := installFilter()
	if err != nil {
		return err
	}
	defer unix.Close(listener)
	return os.NewSyscallError("sendmsg", unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(listener), nil, 0))
}

func self(name string) (*exec.Cmd, error) {
	path, err := os.Executable()
	return &exec.Cmd{Path: path, Args: []string{name}, Stdout: os.Stdout, Stderr: os.Stderr}, err
}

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

// takeVP puts the calling thread above all others, even the kernel's interrupt threads.
func takeVP() error {
	return os.NewSyscallError("sched_setattr", unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: 99}, 0))
}

// yieldVP undoes takeVP. Go's runtime spins at times, and would then hold up the whole VP.
func yieldVP() error {
	return os.NewSyscallError("sched_setattr", unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_NORMAL}, 0))
}
