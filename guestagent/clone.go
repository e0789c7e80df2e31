package guestagent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
)

// repairRecord is a repair that has changed the guest. It holds no seed and no data.
type repairRecord struct {
	guest    *protocol.Declaration
	ack      protocol.Message
	identity protocol.Identity
	vps      int
	// order is the NICs that the host gave, and nics what the guest last saw of all of them.
	order, nics []protocol.NIC
	// data is the digest of what the hooks got.
	data [sha256.Size]byte
	// known is the ID of this VM: the repair's, or the one at its last wake.
	known protocol.Generation
	// ruined is why its commit failed after it had begun to change the clone.
	ruined error
}

func (r *repairRecord) failed() bool {
	return slices.ContainsFunc(r.ack.Steps, func(step protocol.StepResult) bool { return step.Status == protocol.Failed })
}

// digest lets a repeated repair be compared with the first. It never leaves the guest.
func (r *repairRecord) digest(data protocol.Data) [sha256.Size]byte {
	hash := sha256.New()
	hash.Write([]byte(r.ack.Transaction))
	for _, key := range data.Keys() {
		fmt.Fprintf(hash, "%q %d ", key, len(data[key]))
		hash.Write(data[key])
	}
	return [sha256.Size]byte(hash.Sum(nil))
}

// stepsFor returns the steps as the sender of a request can take them. A host that does not know the network step
// accepts no list that has it, so there it counts as a part of the next.
func stepsFor(request protocol.Message, steps []protocol.StepResult) []protocol.StepResult {
	at := slices.IndexFunc(steps, func(step protocol.StepResult) bool { return step.Step == protocol.StepNetwork })
	if at < 0 || request.AskNetwork {
		return steps
	}
	folded := steps[at]
	if folded.Status == protocol.Failed {
		folded.Step, folded.Error = protocol.StepHooks, "repairing the network: "+folded.Error
	} else {
		hooks := steps[at+1]
		hooks.Microseconds += folded.Microseconds
		hooks.Notes = slices.Concat(folded.Notes, hooks.Notes)
		folded = hooks
	}
	return append(slices.Clone(steps[:at]), folded)
}

func (r *repairRecord) ackFor(request protocol.Message) protocol.Message {
	ack := r.ack
	ack.Steps = stepsFor(request, ack.Steps)
	return ack
}

func (a *Agent) repair(ctx context.Context, request protocol.Message) (protocol.Message, error) {
	if a.repaired != nil && a.repaired.guest.Prepare == request.Prepare {
		return a.repeatRepair(ctx, request)
	}
	if a.held == nil || a.held.Prepare != request.Prepare {
		return protocol.Message{}, errors.New("the workload is not held by the prepare that this repair names")
	}
	// A mistake in these leaves the clone its one repair.
	err := a.held.CheckOrder(protocol.Order{NICs: request.NICs, Data: request.Data})
	if err == nil {
		request.NICs, err = protocol.NameNICs(request.NICs, a.held.NICs)
	}
	if err != nil {
		return protocol.Message{}, err
	}
	began := time.Now()
	var ack protocol.Message
	if err := a.checkRestored(ctx); err != nil {
		ack = protocol.Message{Type: protocol.Repaired, Steps: []protocol.StepResult{
			{Step: protocol.StepGeneration, Status: protocol.Failed, Error: brief(err)},
		}}
	} else {
		checking := time.Since(began)
		if request.WallClockNS > 0 {
			request.WallClockNS += int64(checking)
		}
		ack = repair.Run(ctx, a.system, a.network, a.hooks, a.held, request)
		ack.Steps[0].Microseconds += checking.Microseconds()
	}
	// The first step only looks. So its failure leaves a source its resume, and a clone its one repair.
	if ack.Steps[0].Status == protocol.Failed {
		a.describe(ctx, request, &ack)
		return ack, nil
	}
	record := &repairRecord{
		guest: a.held, ack: ack, vps: max(request.VPs, a.held.OnlineVPs), order: request.NICs, nics: ack.NICs, known: ack.Generation,
	}
	record.data = record.digest(request.Data)
	if a.held.Can(protocol.StepIdentity) {
		if record.identity = request.Identity; !ack.Generation.IsZero() {
			record.identity = record.identity.Complete(ack.Generation)
		}
	}
	if record.failed() {
		record.ack.State = protocol.StateFailed
	}
	a.repaired = record
	return record.ackFor(request), nil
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

func (a *Agent) repeatRepair(ctx context.Context, request protocol.Message) (protocol.Message, error) {
	if request.Transaction != a.repaired.ack.Transaction {
		return protocol.Message{}, errors.New("this clone has had its one repair")
	}
	origin, err := a.origin(ctx)
	if err == nil && origin == repair.Restored {
		err = errors.New("this is a copy of the clone that had that repair")
	}
	return a.repaired.ackFor(request), err
}
