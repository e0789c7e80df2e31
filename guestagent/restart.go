package guestagent

import (
	"context"
	"errors"
	"fmt"

	guestnet "github.com/clonecheck/clonecheck/guestagent/internal/network"
	"github.com/clonecheck/clonecheck/guestagent/internal/sshd"
	"github.com/clonecheck/clonecheck/guestagent/internal/systemd"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
	"github.com/clonecheck/clonecheck/guestagent/restart"
)

// restarter replaces processes in a clone. kill comes before the thaw, and the others after it, in this order.
type restarter interface {
	kill(ctx context.Context) error
	startServices(ctx context.Context) error
	awaitSSH(ctx context.Context) error
	startWorkload(ctx context.Context) error
}

// restarts is the restarter of a real guest.
type restarts struct {
	fromParams string
	workload   *supervisor
	manager    systemd.Manager
	network    *guestnet.Guest
	// ssh plans nothing, and so does nothing, if keepsKeys is set.
	ssh       sshd.Host
	keepsKeys bool
	// list is read before each snapshot.
	list restart.List
}

func (r *restarts) hook(ctx context.Context, event repair.Event) error {
	switch event.Kind {
	case repair.PreSnapshot:
		return r.plan(ctx)
	case repair.PostRestore:
		notes, err := r.ssh.Renew(ctx, event.Identity.Hostname)
		repair.Note(ctx, protocol.StepHooks, notes...)
		return errors.Join(err, r.manager.Repair())
	default:
		return nil
	}
}

// plan finds a mistake in the list before the snapshot, and not in each of its clones.
func (r *restarts) plan(ctx context.Context) error {
	var err error
	if r.list, err = restart.ReadFile(restart.File); err != nil {
		return err
	}
	if err := r.list.Add(r.fromParams); err != nil {
		return fmt.Errorf("clonecheck.restart: %w", err)
	}
	if r.list.Workload && len(r.workload.command) == 0 {
		return errors.New("the workload is to be restarted, but the agent was given no command")
	}
	if !r.keepsKeys {
		if err := r.ssh.Plan(ctx); err != nil {
			return err
		}
	}
	return r.manager.Plan(ctx, r.list.Units)
}

func (r *restarts) kill(ctx context.Context) error {
	if r.list.Workload {
		if err := r.workload.kill(ctx); err != nil {
			return err
		}
	}
	if err := r.manager.Kill(ctx); err != nil {
		return err
	}
	return r.ssh.Reload(r.manager.Killed)
}

func (r *restarts) startServices(ctx context.Context) error {
	if r.network.HandsOver() {
		return r.manager.Start(ctx, r.network.HandOver)
	}
	return r.manager.Start(ctx, nil)
}

func (r *restarts) awaitSSH(ctx context.Context) error { return r.ssh.AwaitReload(ctx) }

func (r *restarts) startWorkload(ctx context.Context) error {
	switch {
	case !r.list.Workload:
		return nil
	case r.list.Notifies:
		return r.workload.startAndWait(ctx)
	default:
		return r.workload.start()
	}
}
