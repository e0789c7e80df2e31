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
		guest, known = a.repaired.guest, a.repaired.known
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

// state also returns the origin from which it follows.
func (a *Agent) state(ctx context.Context) (protocol.State, repair.Origin) {
	r := a.repaired
	if r == nil && a.held == nil {
		return protocol.StateRunning, repair.Unknowable
	}
	origin, err := a.origin(ctx)
	if err != nil {
		origin = repair.Lost
	}
	switch {
	case r == nil && origin == repair.Same:
		return protocol.StateSource, origin
	case r == nil && origin == repair.Restored:
		return protocol.StateClone, origin
	case r == nil:
		return protocol.StateHeld, origin
	case r.failed():
		return protocol.StateFailed, origin
	case r.ruined != nil || origin == repair.Restored:
		return protocol.StateUnusable, origin
	case a.held != nil:
		return protocol.StateRepaired, origin
	default:
		return protocol.StateReady, origin
	}
}

// standing answers a query.
func (a *Agent) standing(ctx context.Context) protocol.Message {
	reply := protocol.Message{Type: protocol.Standing}
	reply.State, _ = a.state(ctx)
	switch r := a.repaired; {
	case reply.State == protocol.StateRepaired || reply.State == protocol.StateReady:
		reply.Prepare, reply.Identity, reply.NICs = r.guest.Prepare, r.identity, r.nics
	case a.held != nil:
		reply.Prepare = a.held.Prepare
	}
	return reply
}

// describe adds to the reply to a failed request where the guest stands, so that the host need not guess.
func (a *Agent) describe(ctx context.Context, request protocol.Message, reply *protocol.Message) {
	var origin repair.Origin
	reply.State, origin = a.state(ctx)
	if r := a.repaired; r != nil && request.Type == protocol.Repair && request.Prepare == r.guest.Prepare {
		reply.Earlier = &protocol.Earlier{
			Transaction: r.ack.Transaction, Generation: r.ack.Generation, Identity: r.identity, VPs: r.vps,
			Steps: stepsFor(request, r.ack.Steps), NICs: r.nics,
			SameData: len(request.Data) > 0 && r.digest(request.Data) == r.data, SameVM: origin == repair.Same,
		}
	}
}
