package external

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/handshake"
)

func (v *vm) prepare(ctx context.Context) error {
	if v.paused {
		return errors.New("a paused guest cannot prepare")
	}
	// No connection of ours is open at the boundary.
	defer v.agent.Close()
	v.held = protocol.NewTransaction()
	return v.phase(ctx, phasePrepare, func(ctx context.Context) (err error) {
		v.declared, err = v.agent.Prepare(ctx, v.held)
		return err
	})
}

func (v *vm) thaw(ctx context.Context) error {
	if v.held == "" {
		return nil
	}
	v.declared = nil
	err := v.phase(ctx, phaseThaw, func(ctx context.Context) error { return v.agent.Resume(ctx, v.held) })
	if err == nil {
		v.held = ""
	}
	return err
}

// newOrder decides what to ask of a clone, all but its generation.
func newOrder(ctx context.Context, r adapter.RestoreRequest, guest *protocol.Declaration) (order protocol.Order, err error) {
	if r.SkipRepair {
		return order, nil
	}
	if guest == nil {
		return order, errors.New("the snapshot was taken without preparing its guest, so its clones cannot be repaired")
	}
	order = protocol.Order{Identity: handshake.FreshIdentity(r.Identity), VPs: guest.OnlineVPs}
	if r.VPs != nil {
		order.VPs = *r.VPs
	}
	if guest.Can(protocol.StepEntropy) {
		if order.Seed, err = drawSeed(ctx, r.Controls.EntropySource); err != nil {
			return order, &adapter.Error{Message: fmt.Sprintf("the entropy source failed: %v", err), Cause: adapter.CauseEntropySource, Refused: true}
		}
	} else if !r.EntropyOptional {
		return order, &adapter.Error{Message: `the guest did not declare the step "entropy"`, Cause: adapter.CauseCapability, Refused: true}
	}
	return order, nil
}

// drawSeed reads the harness's socket, or without one the operating system's generator.
func drawSeed(ctx context.Context, socket string) ([]byte, error) {
	source := rand.Reader
	if socket != "" {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		source = conn
	}
	seed := make([]byte, handshake.SeedBytes)
	_, err := io.ReadFull(source, seed)
	return seed, cmp.Or(context.Cause(ctx), err)
}

func (v *vm) repair(ctx context.Context, order protocol.Order) ([]protocol.StepResult, error) {
	var ack protocol.Message
	if err := v.phase(ctx, phaseRepair, func(ctx context.Context) (err error) {
		ack, err = v.agent.Repair(ctx, v.origin.Guest, order)
		return err
	}); err != nil {
		return nil, err
	}
	return ack.Steps, v.phase(ctx, phaseCommit, func(ctx context.Context) error { return v.agent.Commit(ctx, ack) })
}
