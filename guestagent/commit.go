package guestagent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

func (a *Agent) commit(ctx context.Context, transaction string) (protocol.Message, error) {
	ready := protocol.Message{Type: protocol.Ready}
	var err error
	r := a.repaired
	switch {
	case r == nil || r.ack.Transaction != transaction:
		return ready, errors.New("no repair of this transaction was acknowledged")
	case r.failed():
		return ready, errors.New("the repair failed")
	case r.ruined != nil:
		return ready, r.ruined
	case a.held != nil:
		if ready.Times, err = a.thawClone(ctx); err != nil {
			return ready, err
		}
		a.held, a.hooked = nil, false
	}
	ready.NICs = r.nics
	return ready, nil
}

// stage is a part of a commit.
type stage struct {
	name string
	run  func(context.Context) error
}

// stages returns what a commit does before the thaw and after it. The processes to restart end while they are still
// held, so that none runs with its source's state.
func (a *Agent) stages() (before, after []stage) {
	if a.restarter != nil {
		before = append(before, stage{"kill", a.restarter.kill})
		after = append(after, stage{"systemd", a.restarter.startServices})
	}
	if a.held.Can(protocol.StepNetwork) {
		before = append(before, stage{"link", a.network.Commit})
		after = append(after, stage{"addresses", a.awaitNetwork})
	}
	if a.restarter != nil {
		after = append(after, stage{"sshd", a.restarter.awaitSSH}, stage{"workload", a.restarter.startWorkload})
	}
	return before, after
}

func (a *Agent) awaitNetwork(ctx context.Context) error {
	r := a.repaired
	nics, err := a.network.Await(ctx)
	if err == nil {
		r.nics = protocol.ClipNICs(nics, r.order)
		err = protocol.CheckNICs(r.order, r.nics)
	}
	if err != nil {
		return fmt.Errorf("waiting for the network: %w", err)
	}
	return nil
}

// thawClone returns the time that each of its parts took.
func (a *Agent) thawClone(ctx context.Context) (times []protocol.Span, err error) {
	// The host must still be listening when it is told what did not start.
	deadline, _ := ctx.Deadline()
	starting, cancel := context.WithTimeout(ctx, time.Until(deadline)/10*9)
	defer cancel()
	run := func(stages ...stage) error {
		for _, next := range stages {
			began := time.Now()
			if err := next.run(starting); err != nil {
				return err
			}
			times = append(times, protocol.Span{Part: next.name, Microseconds: time.Since(began).Microseconds()})
		}
		return nil
	}
	r := a.repaired
	before, after := a.stages()
	if r.ruined = run(before...); r.ruined != nil {
		return nil, r.ruined
	}
	if err := run(stage{"thaw", func(context.Context) error { return a.system.Thaw() }}); err != nil {
		return nil, err
	}
	if r.ruined = run(after...); r.ruined != nil {
		// This fails if nothing is left to hold. The host destroys the clone in any case.
		_ = a.system.Freeze(ctx)
	}
	return times, r.ruined
}
