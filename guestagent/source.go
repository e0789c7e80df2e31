package guestagent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
)

func (a *Agent) prepare(ctx context.Context, transaction string) (protocol.Message, error) {
	if transaction == a.resumed {
		return protocol.Message{}, errors.New("this prepare was already given up")
	}
	if err := a.checkStillSource(ctx); err != nil {
		return protocol.Message{}, fmt.Errorf("a clone cannot be captured before it is ready: %w", err)
	}
	guest, err := a.declare(ctx, transaction)
	if err != nil {
		return protocol.Message{}, err
	}
	// From here on the workload may be held, whatever fails: the host's resume undoes it.
	a.held, a.repaired = guest, nil
	if err := a.hold(ctx); err != nil {
		return protocol.Message{}, errors.Join(err, a.release(context.WithoutCancel(ctx), false))
	}
	a.answered, a.resumeFailure = transaction, nil
	return protocol.Message{
		Type: protocol.Prepared, Capabilities: guest.Capabilities, Generation: guest.Generation, VPs: guest.OnlineVPs,
		NICs: guest.NICs,
	}, nil
}

func (a *Agent) capabilities() []protocol.Step {
	capabilities := slices.DeleteFunc(slices.Clone(a.system.Capabilities()), func(step protocol.Step) bool {
		return step == protocol.StepNetwork && a.network == nil
	})
	if slices.Contains(capabilities, protocol.StepHooks) {
		capabilities = append(capabilities, protocol.CanTakeData)
	}
	return append(capabilities, protocol.CanWake)
}

func (a *Agent) declare(ctx context.Context, transaction string) (*protocol.Declaration, error) {
	guest := &protocol.Declaration{Prepare: transaction, Capabilities: a.capabilities()}
	if err := a.system.AwaitGenerator(ctx); err != nil {
		return nil, err
	}
	if guest.Can(protocol.StepGeneration) {
		var err error
		if guest.Generation, err = a.system.Generation(); err != nil {
			return nil, err
		}
	}
	return guest, a.system.MarkBoundary()
}

func (a *Agent) hold(ctx context.Context) (err error) {
	if !a.hooked {
		if err := repair.RunHooks(ctx, a.hooks, repair.Event{Kind: repair.PreSnapshot}); err != nil {
			return err
		}
		if a.held.Can(protocol.StepNetwork) {
			if err := a.network.Plan(ctx); err != nil {
				return fmt.Errorf("planning the network's repair: %w", err)
			}
		}
		a.hooked = true
	}
	if err := a.system.Freeze(ctx); err != nil {
		return err
	}
	// Only now can neither hooks nor workload change the online set.
	if a.held.OnlineVPs, err = repair.CountOnline(a.system); err != nil || !a.held.Can(protocol.StepNetwork) {
		return err
	}
	nics, err := a.network.Hold(ctx)
	if err != nil {
		return fmt.Errorf("holding the network: %w", err)
	}
	if len(nics) > protocol.MaxNICs {
		return fmt.Errorf("the guest has %d NICs, and a repair takes %d: with clonecheck.without=network, a hook can repair them", len(nics), protocol.MaxNICs)
	}
	a.held.NICs = protocol.ClipNICs(nics, nil)
	return nil
}

// checkStillSource fails in a clone that is not ready yet, and in a guest that may be one.
func (a *Agent) checkStillSource(ctx context.Context) error {
	if a.held == nil {
		return nil
	}
	if a.repaired != nil {
		return errors.New("a repair has begun")
	}
	switch origin, err := a.origin(ctx); {
	case err != nil:
		return fmt.Errorf("this guest cannot tell whether it is one: %w", err)
	case origin == repair.Restored:
		return errors.New("the generation has changed")
	case origin == repair.Lost:
		return errors.New("this guest cannot tell whether it is one: the kernel's log has overflowed since the prepare")
	}
	return nil
}

func (a *Agent) resume(ctx context.Context, request protocol.Message, received time.Time) (protocol.Message, error) {
	switch {
	case a.held != nil && a.held.Prepare != request.Transaction:
		return protocol.Message{}, errors.New("another prepare holds the workload")
	case a.held == nil && a.repaired != nil && a.repaired.guest.Prepare == request.Transaction:
		return protocol.Message{}, errors.New("this is a clone of that prepare's source, and it has had its repair")
	case a.held == nil && request.Prepare != "" && request.Prepare != a.answered:
		return protocol.Message{}, errors.New("that is not this guest's last prepare")
	}
	if err := a.checkStillSource(ctx); err != nil {
		return protocol.Message{}, fmt.Errorf("a clone needs a repair, not a resume: %w", err)
	}
	a.resumed = request.Transaction
	reply := protocol.Message{Type: protocol.Resumed}
	if a.held == nil {
		// This is no refusal, since a host stops a source that it cannot resume.
		if a.resumeFailure != nil && request.Transaction == a.answered {
			reply.Error = brief(a.resumeFailure)
		}
		return reply, nil
	}
	// The clock has missed the pause. An older host sends no time.
	var err error
	if request.WallClockNS > 0 && a.held.Can(protocol.StepWallClock) {
		err = a.setClock(request, received)
	}
	// The workload is released all the same, for the same reason.
	a.resumeFailure = errors.Join(err, a.release(ctx, false))
	return reply, a.resumeFailure
}

func (a *Agent) setClock(request protocol.Message, received time.Time) error {
	if err := a.system.SetWallClock(time.Unix(0, request.WallClockNS).Add(time.Since(received))); err != nil {
		return fmt.Errorf("setting the wall clock: %w", err)
	}
	return nil
}

// release undoes a prepare in the source, or in a VM that resumes as itself.
func (a *Agent) release(ctx context.Context, woken bool) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if a.held.Can(protocol.StepNetwork) {
		if err = a.network.Release(ctx); err != nil {
			err = fmt.Errorf("releasing the network: %w", err)
		}
	}
	if thawErr := a.system.Thaw(); thawErr != nil {
		return errors.Join(err, thawErr)
	}
	a.held, a.hooked = nil, false
	return errors.Join(err, repair.RunHooks(ctx, a.hooks, repair.Event{Kind: repair.PostResume, Woken: woken}))
}
