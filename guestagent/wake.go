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

// wake lets a VM that was paused to disk carry on as itself. No guest can tell that from a clone's start, so it takes
// the host's word. A failure before the thaw leaves the workload held, and the request may be repeated.
func (a *Agent) wake(ctx context.Context, request protocol.Message, received time.Time) (protocol.Message, error) {
	reply := protocol.Message{Type: protocol.Woken}
	if err := a.checkWake(request); err != nil {
		return reply, err
	}
	capabilities := a.system.Capabilities()
	var err error
	if slices.Contains(capabilities, protocol.StepGeneration) {
		reply.Generation, err = a.system.Generation()
	} else {
		// This waits for the kernel's word of a new ID. If that came after the next prepare, the source would take itself for a clone.
		_, err = a.system.Origin(ctx)
	}
	if err != nil {
		return reply, err
	}
	if slices.Contains(capabilities, protocol.StepWallClock) {
		if err := a.setClock(request, received); err != nil {
			return reply, err
		}
	}
	if slices.Contains(capabilities, protocol.StepEntropy) {
		if err := repair.Reseed(a.system, request.Seed); err != nil {
			return reply, fmt.Errorf("reseeding the kernel: %w", err)
		}
	}
	// A host that crashes may load one image twice, so the workload's own generators start afresh too.
	if a.notify != nil {
		if err := a.notify(reply.Generation[:]); err != nil {
			return reply, err
		}
	}
	switch {
	case a.held != nil:
		a.resumed = request.Prepare
		a.resumeFailure = a.release(ctx, true)
		return reply, a.resumeFailure
	case a.repaired != nil:
		a.repaired.known = reply.Generation
		return reply, a.system.MarkBoundary()
	case request.Prepare != "" && a.resumeFailure != nil:
		reply.Error = brief(a.resumeFailure)
	}
	return reply, nil
}

func (a *Agent) checkWake(request protocol.Message) error {
	switch {
	case request.WallClockNS <= 0 || len(request.Seed) < protocol.MinSeedBytes:
		return fmt.Errorf("a wake needs the time, and a seed of at least %d bytes", protocol.MinSeedBytes)
	case a.held != nil && a.repaired != nil:
		return errors.New("a repair has begun, so this is a clone")
	case a.held != nil && request.Prepare == "":
		return errors.New("a prepare holds the workload, and the request does not name it")
	case a.held != nil && a.held.Prepare != request.Prepare:
		return errors.New("another prepare holds the workload")
	case a.held != nil || request.Prepare == "":
		return nil
	case a.repaired != nil && a.repaired.guest.Prepare == request.Prepare:
		return errors.New("this is a clone of that prepare's source, and it has had its repair")
	case request.Prepare != a.answered:
		return errors.New("that is not this guest's last prepare")
	}
	return nil
}
