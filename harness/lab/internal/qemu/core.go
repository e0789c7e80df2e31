package qemu

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/child"
)

// maxLabsPerCore ends the search for the least used core.
const maxLabsPerCore = 16

// startOnOneCore starts cmd with all its threads on one core. On several, QEMU's timer thread races
// with its SVM code and the lab loses its timer interrupt. The core is one of those that the process beside may use, or for
// zero this one. The caller must have locked its thread, and calls release when the child has gone.
func startOnOneCore(cmd *exec.Cmd, beside int) (release func(), err error) {
	var allowed unix.CPUSet
	if err = unix.SchedGetaffinity(beside, &allowed); errors.Is(err, unix.ESRCH) {
		err = unix.SchedGetaffinity(0, &allowed)
	}
	if err != nil {
		return nil, fmt.Errorf("read the allowed cores: %w", err)
	}
	var cores []int
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	core, release := ownLabs.claim("clonecheck-lab", cores)
	if err := child.StartOn(cmd, []int{core}); err != nil {
		release()
		return nil, fmt.Errorf("start QEMU on core %d: %w", core, err)
	}
	return release, nil
}

// labsByCore counts the labs of one process.
type labsByCore struct {
	mu    sync.Mutex
	count map[int]int
}

var ownLabs labsByCore

// claim keeps a process's own labs apart before it looks at those of others: the others may end first,
// and a lab never moves.
func (l *labsByCore) claim(namespace string, cores []int) (core int, release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.count == nil {
		l.count = map[int]int{}
	}
	fewest := l.count[slices.MinFunc(cores, func(a, b int) int { return l.count[a] - l.count[b] })]
	core, unclaim := claimCore(namespace, slices.DeleteFunc(slices.Clone(cores), func(c int) bool { return l.count[c] > fewest }))
	l.count[core]++
	return core, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.count[core]--
		unclaim()
	}
}

// claimCore picks the core with the fewest labs, from the top because core 0 takes most interrupts.
// A claim is a name in the abstract socket namespace: all users see it, and it dies with its process.
// Nothing listens on it.
func claimCore(namespace string, cores []int) (core int, release func()) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return cores[0], func() {}
	}
	release = func() { _ = unix.Close(fd) }
	for slot := range maxLabsPerCore {
		for i := len(cores) - 1; i >= 0; i-- {
			name := fmt.Sprintf("@%s/core-%d/%d", namespace, cores[i], slot)
			if unix.Bind(fd, &unix.SockaddrUnix{Name: name}) == nil {
				return cores[i], release
			}
		}
	}
	return cores[0], release
}
