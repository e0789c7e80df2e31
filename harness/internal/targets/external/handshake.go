package external

import (
	"context"
	"errors"
	"fmt"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

func (v *vm) prepare(ctx context.Context) error {
	if v.paused {
		return errors.New("a paused guest cannot prepare")
	}
	return v.phase(ctx, phasePrepare, v.hold.Prepare)
}

// draw decides what to ask of a clone, all but its generation ID.
func draw(ctx context.Context, r adapter.RestoreRequest, clone *protocol.Clone) error {
	if r.SkipRepair {
		return nil
	}
	clone.Order = protocol.Order{Identity: r.Identity, NICs: r.NICs}
	if err := clone.Check(nil, r.EntropyOptional); errors.Is(err, protocol.ErrUnprepared) {
		return err // The case's mistake, not the VMM's.
	} else if err != nil {
		return &adapter.Error{Message: err.Error(), Cause: adapter.CauseCapability}
	}
	clone.Order.VPs = clone.Guest.OnlineVPs
	if r.VPs != nil {
		clone.Order.VPs = *r.VPs
	}
	if err := clone.Draw(ctx, adapter.SocketSource(r.Controls.EntropySource)); err != nil {
		return &adapter.Error{Message: fmt.Sprintf("the entropy source failed: %v", err), Cause: adapter.CauseEntropySource}
	}
	return nil
}
