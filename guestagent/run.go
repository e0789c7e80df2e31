package guestagent

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/internal/cgroup"
	"github.com/clonecheck/clonecheck/guestagent/internal/linux"
	guestnet "github.com/clonecheck/clonecheck/guestagent/internal/network"
	"github.com/clonecheck/clonecheck/guestagent/internal/systemd"
	"github.com/clonecheck/clonecheck/guestagent/internal/transport"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
	"github.com/clonecheck/clonecheck/initramfs/early"
)

// HookDir is the directory of executable hooks.
const HookDir = "/etc/clonecheck/hooks"

// Options adds to the settings on the kernel command line, which docs/guest.md#the-guest-agent lists.
type Options struct {
	// Workload is a command to start in the held cgroup. Run returns when it exits. With neither it nor
	// clonecheck.cgroup, the agent holds every process but its own.
	Workload []string
	// Adjust, if set, may change that command before it starts, such as its user or its directory.
	Adjust func(*exec.Cmd)
	// Hooks run after the agent's own, and before those in HookDir.
	Hooks []repair.Hook
	// Wrap, if set, stands between the agent and the machine.
	Wrap func(repair.System) repair.System
	// WrapNetwork, if set, stands between the agent and the machine's NICs.
	WrapNetwork func(repair.Network) repair.Network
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
	sshKeys := params.Get("ssh-keys", "renew")
	if sshKeys != "renew" && sshKeys != "keep" {
		return fmt.Errorf("clonecheck.ssh-keys is renew or keep, not %q", sshKeys)
	}
	group, err := cgroup.Open(params.Get("cgroup", cgroup.DefaultName))
	if err != nil {
		return err
	}
	var held linux.Holder = group
	// The suite's probe must go on reporting, also where the host names no cgroup.
	holdsAll := len(options.Workload) == 0 && params["cgroup"] == "" && params["probe"] == ""
	if holdsAll {
		if held, err = cgroup.OpenOthers(); err != nil {
			return err
		}
	}
	machine, err := openSystem(params, held)
	if err != nil {
		return err
	}
	var system repair.System = machine
	if options.Wrap != nil {
		system = options.Wrap(system)
	}
	if err := createNotices(); err != nil {
		return err
	}
	child := &supervisor{group: group, command: options.Workload, adjust: options.Adjust}
	restarts := &restarts{fromParams: params["restart"], workload: child, network: guestnet.New(machine.Generation), keepsKeys: sshKeys == "keep"}
	programs := within(hookTimeout, repair.DirectoryHook(HookDir))
	hooks := slices.Concat([]repair.Hook{machine.identityHook, updateNotices, restarts.hook}, options.Hooks, []repair.Hook{programs})
	if holdsAll {
		// Before a snapshot the last hook runs first, so the user's hooks find their services running.
		hooks = append(hooks, awaitBoot)
	}
	agent := New(system, hooks...)
	var nics repair.Network = restarts.network
	if options.WrapNetwork != nil {
		nics = options.WrapNetwork(nics)
	}
	agent.restarter, agent.network, agent.notify = restarts, nics, renewNotices

	ended := make(chan error, 2)
	if err := child.supervise(&agent.mu, ended); err != nil {
		return err
	}
	// Listening comes last: a host takes the first answer to mean that the workload has started.
	listener, err := transport.Listen(params.Get("agent", fmt.Sprintf("vsock:%d", protocol.Port)))
	if err != nil {
		return err
	}
	defer listener.Close()
	// A workload speaks for the unit itself.
	if len(options.Workload) == 0 {
		if err := systemd.NotifyReady(); err != nil {
			return err
		}
	}
	go func() { ended <- agent.Serve(listener) }()
	return <-ended
}

func awaitBoot(ctx context.Context, event repair.Event) error {
	if event.Kind != repair.PreSnapshot {
		return nil
	}
	return systemd.AwaitBoot(ctx)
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

func openSystem(params early.Params, held linux.Holder) (narrowed, error) {
	var without []protocol.Step
	for name := range strings.FieldsFuncSeq(params["without"], func(r rune) bool { return r == ',' }) {
		if !slices.Contains(protocol.Steps(), protocol.Step(name)) {
			return narrowed{}, fmt.Errorf("clonecheck.without names %q; the steps are %v", name, protocol.Steps())
		}
		without = append(without, protocol.Step(name))
	}
	// Under the suite's probe, a missing device is for the cases to report.
	system, err := linux.Open(held, params.Get("id", "acpi"), params["probe"] != "")
	return narrowed{system, without}, err
}

// narrowed is a system that declares less than it could.
type narrowed struct {
	*linux.System
	without []protocol.Step
}

func (n narrowed) Capabilities() []protocol.Step {
	return slices.DeleteFunc(n.System.Capabilities(), func(step protocol.Step) bool { return slices.Contains(n.without, step) })
}

// identityHook readies the source for the identity step, and tells the host what that step left in a clone.
func (n narrowed) identityHook(ctx context.Context, event repair.Event) error {
	switch {
	case slices.Contains(n.without, protocol.StepIdentity):
	case event.Kind == repair.PreSnapshot:
		return linux.PrepareIdentity()
	case event.Kind == repair.PostRestore:
		repair.Note(ctx, protocol.StepIdentity, n.IdentityNotes()...)
	}
	return nil
}
