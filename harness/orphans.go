package harness

import (
	"fmt"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/proctree"
)

// orphans is the state of AdoptOrphans. Its lock is held while an adapter is started and while a child is
// signalled or reaped, so the ID of a child cannot pass to another process between a look and a signal.
var orphans struct {
	sync.Mutex
	adopting bool
	// adapter is the child that is no orphan, or zero.
	adapter int
}

// AdoptOrphans makes this process the parent of every process that an adapter starts and abandons, such as a
// daemon in a session of its own. Cases then see those processes, and they are killed when the adapter stops.
// The calling process must start no children but adapters, and run only one of them at a time.
var AdoptOrphans = sync.OnceValue(func() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("becoming the parent of the adapter's orphans: %w", err)
	}
	orphans.Lock()
	defer orphans.Unlock()
	orphans.adopting = true
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	go func() {
		// An adapter may wait for its daemon to disappear, so a dead one is reaped at once, as init would.
		for range ended {
			orphans.Lock()
			for _, pid := range listOrphans() {
				_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
			}
			orphans.Unlock()
		}
	}()
	return nil
})

// listOrphans needs the lock.
func listOrphans() (pids []int) {
	if !orphans.adopting {
		return nil
	}
	stats, _ := proctree.Candidates(os.Getpid())
	for _, stat := range stats {
		if stat.PPID == os.Getpid() && stat.PID != orphans.adapter {
			pids = append(pids, stat.PID)
		}
	}
	return pids
}

// killOrphans must follow the adapter's end. The children of each killed process become orphans in turn.
func killOrphans() {
	orphans.Lock()
	defer orphans.Unlock()
	orphans.adapter = 0
	for killed := true; killed; {
		killed = false
		for _, pid := range listOrphans() {
			// One that has become another user's cannot be killed, and must not be waited for.
			if unix.Kill(pid, unix.SIGKILL) == nil {
				_, _ = unix.Wait4(pid, nil, 0, nil)
				killed = true
			}
		}
	}
}

// TargetOrphanParent returns the process whose children, apart from the adapter, are the processes that the
// adapter has abandoned. It is false if they cannot be told from the host's others.
func (t *T) TargetOrphanParent() (pid int, known bool) {
	orphans.Lock()
	defer orphans.Unlock()
	return os.Getpid(), orphans.adopting && t.target.process != nil
}
