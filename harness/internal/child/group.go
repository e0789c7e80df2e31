package child

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Group is a running child that leads a process group of its own.
type Group struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// StartGroup calls start on a locked thread to start cmd, and release once the group is gone. The child gets the
// signal orphaned, unless that is zero, when this process ends.
func StartGroup(cmd *exec.Cmd, orphaned syscall.Signal, start func() (release func(), err error)) (*Group, error) {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, new(syscall.SysProcAttr))
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pdeathsig = true, orphaned
	g, started := &Group{cmd, make(chan struct{})}, make(chan error)
	go func() {
		// PR_SET_PDEATHSIG fires when the thread that forked ends, so that thread stays until the child is gone.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		release, err := start()
		if started <- err; err != nil {
			return
		}
		// Until the child is reaped its ID cannot be reused, so the group that is killed is surely its own.
		for errors.Is(unix.Waitid(unix.P_PID, g.PID(), new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
			continue
		}
		_ = unix.Kill(-g.PID(), unix.SIGKILL)
		_ = cmd.Wait()
		release()
		close(g.exited)
	}()
	return g, <-started
}

// StartOn starts cmd with an affinity for some CPUs, or for all if there are none. The caller must have locked its
// thread, whose affinity the child inherits.
func StartOn(cmd *exec.Cmd, cpus []int) error {
	if len(cpus) == 0 {
		return cmd.Start()
	}
	var allowed, chosen unix.CPUSet
	for _, cpu := range cpus {
		chosen.Set(cpu)
	}
	if err := cmp.Or(unix.SchedGetaffinity(0, &allowed), unix.SchedSetaffinity(0, &chosen)); err != nil {
		return fmt.Errorf("setting the affinity to CPUs %v: %w", cpus, err)
	}
	// Widening to a set that was allowed a moment ago fails only if its CPUs went offline.
	defer func() { _ = unix.SchedSetaffinity(0, &allowed) }()
	return cmd.Start()
}

// PID returns the child's process ID.
func (g *Group) PID() int { return g.cmd.Process.Pid }

// Kill returns once the child and its process group are gone. What they wrote can still be read.
func (g *Group) Kill() {
	_ = g.cmd.Process.Kill()
	<-g.exited
}

// Exited is closed once the child is gone.
func (g *Group) Exited() <-chan struct{} { return g.exited }

// Ending says how a stopped child ended.
func (g *Group) Ending() string { return g.cmd.ProcessState.String() }

// ExitCode returns a stopped child's exit status, or -1 if a signal ended it.
func (g *Group) ExitCode() int { return g.cmd.ProcessState.ExitCode() }
