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

// repairRecord is a repair that has changed the guest. It holds no seed.
type repairRecord struct {
	guest    *protocol.Declaration
	ack      protocol.Message
	identity protocol.Identity
	vps      int
	// ruined is why its commit failed after it had begun to restart processes.
	ruined error
}

func (r *repairRecord) failed() bool {
	return slices.ContainsFunc(r.ack.Steps, func(step protocol.StepResult) bool { return step.Status == protocol.Failed })
}

func (a *Agent) repair(ctx context.Context, request protocol.Message) (protocol.Message, error) {
	if a.repaired != nil && a.repaired.guest.Prepare == request.Prepare {
		return a.repeatRepair(ctx, request.Transaction)
	}
	if a.held == nil || a.held.Prepare != request.Prepare {
		return protocol.Message{}, errors.New("the workload is not held by the prepare that this repair names")
	}
	began := time.Now()
	var ack protocol.Message
	if err := a.checkRestored(ctx); err != nil {
		ack = protocol.Message{Type: protocol.Repaired, Steps: []protocol.StepResult{
			{Step: protocol.StepGeneration, Status: protocol.Failed, Error: brief(err)},
		}}
	} else {
		if request.WallClockNS > 0 {
			request.WallClockNS += int64(time.Since(began))
		}
		ack = repair.Run(ctx, a.system, a.hooks, a.held, request)
	}
	// The first step only looks. So its failure leaves a source its resume, and a clone its one repair.
	if ack.Steps[0].Status == protocol.Failed {
		a.describe(ctx, request, &ack)
		return ack, nil
	}
	record := &repairRecord{guest: a.held, ack: ack, vps: max(request.VPs, a.held.OnlineVPs)}
	if a.held.Can(protocol.StepIdentity) {
		if record.identity = request.Identity; !ack.Generation.IsZero() {
			record.identity = record.identity.Complete(ack.Generation)
		}
	}
	if record.failed() {
		record.ack.State = protocol.StateFailed
	}
	a.repaired = record
	return record.ack, nil
}

// checkRestored does for a guest without the generation step what that step would: it turns a source away.
func (a *Agent) checkRestored(ctx context.Context) error {
	if a.held.Can(protocol.StepGeneration) {
		return nil
	}
	switch origin, err := a.origin(ctx); {
	case err != nil:
		return fmt.Errorf("this guest cannot tell whether it is a clone: %w", err)
	case origin == repair.Same:
		return errors.New("the kernel has seen no new ID")
	}
	// From here on, a restore is one of this clone.
	return a.system.MarkBoundary()
}

func (a *Agent) repeatRepair(ctx context.Context, transaction string) (protocol.Message, error) {
	if transaction != a.repaired.ack.Transaction {
		return protocol.Message{}, errors.New("this clone has had its one repair")
	}
	origin, err := a.origin(ctx)
	if err == nil && origin == repair.Restored {
		err = errors.New("this is a copy of the clone that had that repair")
	}
	return a.repaired.ack, err
}

func (a *Agent) commit(ctx context.Context, transaction string) error {
	switch r := a.repaired; {
	case r == nil || r.ack.Transaction != transaction:
		return errors.New("no repair of this transaction was acknowledged")
	case r.failed():
		return errors.New("the repair failed")
	case r.ruined != nil:
		return r.ruined
	case a.held == nil:
		return nil
	}
	if err := a.thawClone(ctx); err != nil {
		return err
	}
	a.held, a.hooked = nil, false
	return nil
}

// thawClone ends the processes to restart while they are still held, so that none runs with its source's state.
func (a *Agent) thawClone(ctx context.Context) error {
	if a.restarter == nil {
		return a.system.Thaw()
	}
	// The host must still be listening when it is told what did not start.
	deadline, _ := ctx.Deadline()
	starting, cancel := context.WithTimeout(ctx, time.Until(deadline)/10*9)
	defer cancel()
	r := a.repaired
	if r.ruined = a.restarter.kill(starting); r.ruined != nil {
		return r.ruined
	}
	if err := a.system.Thaw(); err != nil {
		return err
	}
	if r.ruined = a.restarter.start(starting); r.ruined != nil {
		// This fails if nothing is left to hold. The host destroys the clone in any case.
		_ = a.system.Freeze(ctx)
	}
	return r.ruined
}
