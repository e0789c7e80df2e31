package guestagent

import (
	"context"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
)

// origin says whether the guest has been restored since its repair, or else since the prepare that holds it.
func (a *Agent) origin(ctx context.Context) (repair.Origin, error) {
	var guest *protocol.Declaration
	var known protocol.Generation
	if a.repaired != nil {
		guest, known = a.repaired.guest, a.repaired.ack.Generation
	} else {
		guest, known = a.held, a.held.Generation
	}
	if !guest.Can(protocol.StepGeneration) {
		return a.system.Origin(ctx)
	}
	switch now, err := a.system.Generation(); {
	case err != nil:
		return repair.Lost, err
	case now == known:
		return repair.Same, nil
	default:
		return repair.Restored, nil
	}
}

// describe adds to the reply to a failed request where the guest stands, so that the host need not guess.
func (a *Agent) describe(ctx context.Context, request protocol.Message, reply *protocol.Message) {
	r := a.repaired
	if r == nil && a.held == nil {
		reply.State = protocol.StateRunning
		return
	}
	origin, err := a.origin(ctx)
	if err != nil {
		origin = repair.Lost
	}
	switch {
	case r == nil && origin == repair.Same:
		reply.State = protocol.StateSource
	case r == nil && origin == repair.Restored:
		reply.State = protocol.StateClone
	case r == nil:
		reply.State = protocol.StateHeld
	case r.failed():
		reply.State = protocol.StateFailed
	case r.ruined != nil || origin == repair.Restored:
		reply.State = protocol.StateUnusable
	case a.held != nil:
		reply.State = protocol.StateRepaired
	default:
		reply.State = protocol.StateReady
	}
	if r != nil && request.Type == protocol.Repair && request.Prepare == r.guest.Prepare {
		reply.Earlier = &protocol.Earlier{
			Transaction: r.ack.Transaction, Generation: r.ack.Generation, Identity: r.identity, VPs: r.vps, Steps: r.ack.Steps,
			SameVM: origin == repair.Same,
		}
	}
}
