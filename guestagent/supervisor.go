package guestagent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/cgroup"
	"github.com/clonecheck/clonecheck/guestagent/internal/systemd"
)

// supervisor runs the agent's own workload, if it has one. After supervise, its methods need the agent's lock.
type supervisor struct {
	group   cgroup.Group
	command []string
	adjust  func(*exec.Cmd)

	// pid is the workload whose end ends the agent, or zero.
	pid int
	// readiness stays open while the workload lives, which may go on sending to it.
	readiness *systemd.Readiness
}

// supervise starts the workload and reports its end. It also reaps the orphans that come to PID 1.
func (s *supervisor) supervise(agent sync.Locker, ended chan<- error) error {
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	if len(s.command) > 0 {
		if err := s.start(); err != nil {
			return err
		}
	}
	go func() {
		for range exits {
			// Hooks run under this lock and wait for their own children.
			agent.Lock()
			for {
				var status unix.WaitStatus
				pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
				if pid <= 0 || err != nil {
					break
				}
				if pid == s.pid {
					ended <- describeExit(status)
				}
			}
			agent.Unlock()
		}
	}()
	return nil
}

func (s *supervisor) start(variables ...string) error {
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if s.adjust != nil {
		s.adjust(cmd)
	}
	cmd.Env = append(cmd.Environ(), variables...)
	if err := s.group.Start(cmd); err != nil {
		return fmt.Errorf("starting the workload: %w", err)
	}
	s.pid = cmd.Process.Pid
	return cmd.Process.Release()
}

// kill ends the workload with all that it started, and leaves the agent running.
func (s *supervisor) kill(ctx context.Context) error {
	s.pid = 0
	return s.group.Kill(ctx)
}

// startAndWait returns once the workload has sent READY=1, as a service of systemd does.
func (s *supervisor) startAndWait(ctx context.Context) (err error) {
	if s.readiness != nil {
		s.readiness.Close()
	}
	if s.readiness, err = systemd.ListenForReadiness("/run/clonecheck/notify"); err != nil {
		return err
	}
	if err := s.start(s.readiness.Variable()); err != nil {
		return err
	}
	for {
		select {
		case <-s.readiness.Ready:
			return nil
		case <-ctx.Done():
			return fmt.Errorf("the workload sent no READY=1 to $NOTIFY_SOCKET: %w", context.Cause(ctx))
		case <-time.After(50 * time.Millisecond):
		}
		var status unix.WaitStatus
		if pid, _ := unix.Wait4(s.pid, &status, unix.WNOHANG, nil); pid == s.pid {
			s.pid = 0
			return fmt.Errorf("%w before it was ready", cmp.Or(describeExit(status), errors.New("the workload exited")))
		}
	}
}

func describeExit(status unix.WaitStatus) error {
	switch {
	case status.Signaled():
		return fmt.Errorf("the workload was killed by signal %d (%[1]v)", status.Signal())
	case status.ExitStatus() != 0:
		return fmt.Errorf("the workload exited with status %d", status.ExitStatus())
	}
	return nil
}
