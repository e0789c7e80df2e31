package handshake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// Repair draws the seed and the rest of the identity, has a clone carry out the order, and releases its workload. In a
// clone that has had a repair which meets the order, it finishes that one.
func Repair(ctx context.Context, host *protocol.Host, guest *protocol.Declaration, asked protocol.Order) Result {
	times := newLedger()
	result := repair(ctx, &protocol.Clone{Host: host, Guest: guest, Order: asked}, times)
	result.Times, result.TotalMicroseconds = times.spans, times.total
	return result
}

func repair(ctx context.Context, clone *protocol.Clone, times *ledger) Result {
	asked := clone.Order
	err := clone.Draw(ctx, nil)
	if err == nil {
		err = clone.Repair(ctx)
	}
	if sent := clone.Host.RepairSent(); sent.Before(times.began) {
		times.book("connect", time.Now(), nil)
	} else {
		times.book("connect", sent, nil)
		times.book("repair", time.Now(), spansOf(clone.Ack.Steps))
	}
	if refusal, ok := errors.AsType[*protocol.RefusalError](err); ok && refusal.Earlier != nil {
		earlier := refusal.Earlier
		var unfit error
		// The earlier repair need not have the names drawn here, but it must have had a seed.
		asked.Seed = clone.Order.Seed
		clone.Ack, unfit = earlier.Accept(clone.Guest, asked)
		switch {
		case unfit == nil && (refusal.State == protocol.StateRepaired || refusal.State == protocol.StateReady):
			clone.Order.Identity, err = earlier.Identity, nil
		case unfit != nil && refusal.State == protocol.StateRepaired && !earlier.SameVM:
			return lostClone(fmt.Errorf("%w, and %w", err, unfit), "The workload is still held")
		case unfit != nil && refusal.State != protocol.StateUnusable:
			err = fmt.Errorf("%w, and %w", err, unfit)
		}
	}
	if err != nil {
		return repairFailure(err)
	}
	err = clone.Commit(ctx)
	times.book("commit", time.Now(), clone.Ready.Times)
	result := Result{Outcome: Ready, Warning: networkWarning(clone.Guest), Generation: clone.Ack.Generation, NICs: clone.NICs()}
	if err != nil {
		result = commitFailure(err)
	} else if clone.Guest.Can(protocol.StepIdentity) {
		result.Identity = clone.Order.Identity
	}
	result.Steps = clone.Ack.Steps
	if !clone.Guest.Can(protocol.StepNetwork) {
		left := protocol.StepResult{Step: protocol.StepNetwork, Status: protocol.Unsupported}
		result.Steps = slices.Insert(result.Steps, slices.Index(protocol.Steps(), left.Step), left)
	}
	return result
}

// networkWarning is for any guest without the step, since such an agent does not say whether it has a NIC.
func networkWarning(guest *protocol.Declaration) string {
	if guest.Can(protocol.StepNetwork) {
		return ""
	}
	return "this guest's agent does not repair the network: it is too old, or clonecheck.without is set. " +
		"If the guest has a NIC, each clone keeps its source's MAC, addresses and connections"
}
