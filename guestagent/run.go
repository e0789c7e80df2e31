package guestagent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/cgroup"
	"github.com/clonecheck/clonecheck/guestagent/internal/linux"
	"github.com/clonecheck/clonecheck/guestagent/internal/transport"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
	"github.com/clonecheck/clonecheck/guestagent/workload"
	"github.com/clonecheck/clonecheck/initramfs/early"
)

// HookDir is the directory of executable hooks.
const HookDir = "/etc/clonecheck/hooks"

// Options adds to the settings on the kernel command line, which docs/agent.md lists.
type Options struct {
	// Workload is a command to start in the held cgroup. Run returns when it exits.
	Workload []string
	// Adjust, if set, may change that command before it starts, such as its user or its directory.
	Adjust func(*exec.Cmd)
	// Hooks run after the one that leaves the workload's seed, and before those in HookDir.
	Hooks []repair.Hook
	// Wrap, if set, stands between the agent and the machine.
	Wrap func(repair.System) repair.System
}

// Run is the agent on the machine that it runs on. Since it sets that machine's clock, name and CPUs, it
// refuses unless the kernel was booted with clonecheck.agent on its command line.
func Run(options Options) error {
	params, err := early.ReadParams()
	if err != nil {
		return fmt.Errorf("the agent needs /proc: %w", err)
	}
	if _, isGuest := params["agent"]; !isGuest {
		return errors.New("this machine was not booted as a guest: add clonecheck.agent to the guest's kernel command line")
	}
	hookTimeout, err := time.ParseDuration(params.Get("hook-timeout", "0"))
	if err != nil {
		return fmt.Errorf("clonecheck.hook-timeout: %w", err)
	}
	group, err := cgroup.Open(params.Get("cgroup", cgroup.DefaultName))
	if err != nil {
		return err
	}
	system, err := openSystem(params, group)
	if err != nil {
		return err
	}
	if options.Wrap != nil {
		system = options.Wrap(system)
	}
	if err := workload.LeaveSeed(workload.SeedFile, nil); err != nil {
		return err
	}
	agent := New(system, slices.Concat([]repair.Hook{leaveSeed}, options.Hooks, []repair.Hook{within(hookTimeout, repair.DirectoryHook(HookDir))})...)

	ended := make(chan error, 2)
	if err := agent.supervise(group, options, ended); err != nil {
		return err
	}
	// Listening comes last: a host takes the first answer to mean that the workload has started.
	listener, err := transport.Listen(params.Get("agent", fmt.Sprintf("vsock:%d", protocol.Port)))
	if err != nil {
		return err
	}
	defer listener.Close()
	go func() { ended <- agent.Serve(listener) }()
	return <-ended
}

func within(timeout time.Duration, hook repair.Hook) repair.Hook {
	if timeout == 0 {
		return hook
	}
	return func(ctx context.Context, event repair.Event) error {
		ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it did not end within %v", timeout))
		defer cancel()
		return hook(ctx, event)
	}
}

func leaveSeed(_ context.Context, event repair.Event) error {
	if event.Kind != repair.PostRestore {
		return nil
	}
	return workload.LeaveSeed(workload.SeedFile, append(event.Generation[:], event.Identity.BootID...))
}

func openSystem(params early.Params, group cgroup.Group) (repair.System, error) {
	var without []protocol.Step
	for name := range strings.FieldsFuncSeq(params["without"], func(r rune) bool { return r == ',' }) {
		if !slices.Contains(protocol.Steps(), protocol.Step(name)) {
			return nil, fmt.Errorf("clonecheck.without names %q; the steps are %v", name, protocol.Steps())
		}
		without = append(without, protocol.Step(name))
	}
	system, err := linux.Open(group, params.Get("id", "acpi"))
	return narrowed{system, without}, err
}

// narrowed is a system that declares less than it could.
type narrowed struct {
	repair.System
	without []protocol.Step
}

func (n narrowed) Capabilities() []protocol.Step {
	return slices.DeleteFunc(n.System.Capabilities(), func(step protocol.Step) bool { return slices.Contains(n.without, step) })
}

// supervise starts the workload, if there is one, and reports its end. It also reaps the orphans that
// come to PID 1.
func (a *Agent) supervise(group cgroup.Group, options Options, ended chan<- error) error {
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	workloadPID := 0
	if command := options.Workload; len(command) > 0 {
		cmd := exec.Command(command[0], command[1:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		if options.Adjust != nil {
			options.Adjust(cmd)
		}
		if err := group.Start(cmd); err != nil {
			return fmt.Errorf("starting the workload: %w", err)
		}
		workloadPID = cmd.Process.Pid
	}
	go func() {
		for range exits {
			// Hooks run under this lock and wait for their own children.
			a.mu.Lock()
			for {
				var status unix.WaitStatus
				pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
				if pid <= 0 || err != nil {
					break
				}
				if pid == workloadPID {
					ended <- describeExit(status)
				}
			}
			a.mu.Unlock()
		}
	}()
	return nil
}

func describeExit(status unix.WaitStatus) error {
	switch {
	case status.Signaled():
		return fmt.Errorf("the workload was killed by %v", status.Signal())
	case status.ExitStatus() != 0:
		return fmt.Errorf("the workload exited with status %d", status.ExitStatus())
	}
	return nil
}
