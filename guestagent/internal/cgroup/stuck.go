package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/process"
)

// Two kinds of task keep a cgroup from freezing. One waits in the kernel for a process that has stopped already, as a
// client of FUSE does for its daemon (request_wait_answer in Linux's fs/fuse/dev.c). The other is a kernel thread,
// which the freezer counts and never stops (kernel/cgroup/freezer.c).

// firstName is a cgroup below a stuck process's own, whose limits thus still apply. It freezes before the rest.
const firstName = "clonecheck-first"

// freeze calls try until no group runs. Between the tries, it has loosen let the groups run, so that the stuck
// processes can stop first.
func freeze(ctx context.Context, try func(context.Context) (running []Group, err error), loosen func() error) (err error) {
	if deadline, ok := ctx.Deadline(); ok {
		// The host must still be listening when it is told what did not stop.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/10*9)
		defer cancel()
	}
	moved := detour{first: map[Group]bool{}, threads: map[int]Group{}}
	defer func() { err = errors.Join(err, moved.returnProcesses(), moved.returnThreads()) }()
	culprit := ""
	for patience := 100 * time.Millisecond; ; patience = min(2*patience, 2*time.Second) {
		round, cancel := context.WithTimeout(ctx, patience)
		running, err := try(round)
		cancel()
		if err != nil || len(running) == 0 {
			return err
		}
		var stuck []member
		for _, g := range running {
			stuck = append(stuck, g.stuck()...)
		}
		if len(stuck) > 0 {
			culprit = ", because " + process.Describe(stuck[0].pid) + " waits in the kernel"
		}
		if ctx.Err() != nil {
			return fmt.Errorf("the cgroup %q did not freeze%s: %w", running[0].name, culprit, context.Cause(ctx))
		}
		if waiting, err := moved.setApart(stuck); err != nil {
			return err
		} else if !waiting {
			continue
		}
		if err := loosen(); err != nil {
			return err
		}
		// A daemon that they wait for may be among them, having been in a wait of its own.
		if !moved.awaitFirst(ctx, 4*patience) {
			if err := moved.returnProcesses(); err != nil {
				return err
			}
		}
	}
}

type member struct {
	pid          int
	group        Group
	kernelThread bool
}

// stuck lists the kernel threads in and below the group, and the processes with a thread that no signal wakes.
func (g Group) stuck() (found []member) {
	const kernelThreadFlag = 0x00200000 // PF_KTHREAD
	pids, _ := g.processes()
	for _, pid := range pids {
		threads, _ := procfs.AllThreads(pid)
		for _, thread := range threads {
			if stat, err := thread.Stat(); err == nil && (stat.State == "D" || stat.Flags&kernelThreadFlag != 0) {
				found = append(found, member{pid, g, stat.Flags&kernelThreadFlag != 0})
				break
			}
		}
	}
	children, _ := g.children()
	for _, child := range children {
		found = append(found, child.stuck()...)
	}
	return found
}

// detour is what has been moved for the time of one freeze.
type detour struct {
	first map[Group]bool
	// threads maps each kernel thread to the group that it came from.
	threads map[int]Group
}

// setApart says whether a process was among the stuck.
func (d detour) setApart(stuck []member) (waiting bool, err error) {
	for _, m := range stuck {
		to := m.group.child(firstName)
		switch {
		case m.kernelThread:
			to, d.threads[m.pid] = Group{m.group.mount, "/"}, m.group
		case d.first[m.group]:
			waiting = true
			continue
		default:
			// A cgroup may forbid children. The process then stays, and may stop at another try.
			if waiting = true; os.MkdirAll(to.file(""), 0o755) != nil {
				continue
			}
			d.first[to] = true
			err = to.write("cgroup.freeze", "1")
		}
		if err == nil {
			err = to.take(m.pid)
		}
		if err != nil {
			return false, fmt.Errorf("setting %s apart, which keeps the cgroup %q from freezing: %w", process.Describe(m.pid), m.group.name, err)
		}
	}
	return waiting, nil
}

func (d detour) awaitFirst(ctx context.Context, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return process.Await(ctx, func() bool {
		for g := range d.first {
			if frozen, err := g.Frozen(); !frozen && err == nil {
				return false
			}
		}
		return true
	}) == nil
}

// returnProcesses leaves a process frozen if the group that it came from is.
func (d detour) returnProcesses() (err error) {
	for g := range d.first {
		if _, moveErr := moveOthers(g, g.child("..")); !isGone(moveErr) {
			err = errors.Join(err, moveErr)
		}
		err = errors.Join(err, g.Thaw())
		_ = os.Remove(g.file("")) // A process that is ending keeps it, which does no harm.
		delete(d.first, g)
	}
	return err
}

func (d detour) returnThreads() (err error) {
	for pid, g := range d.threads {
		if takeErr := g.take(pid); !isGone(takeErr) {
			err = errors.Join(err, takeErr)
		}
	}
	return err
}

// take moves a process into the group, unless it has ended.
func (g Group) take(pid int) error {
	if err := g.write("cgroup.procs", strconv.Itoa(pid)); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}
