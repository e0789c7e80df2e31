// Package guestagent is the guest's side of a clone: it holds the workload for a snapshot, repairs a
// clone, and releases the workload only when the host commits.
package guestagent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
)

// Agent answers a host. It never thaws the workload on a timer or a disconnect, because every clone
// would inherit that.
type Agent struct {
	system  repair.System
	hooks   []repair.Hook
	started time.Time
	// restarter, if set, replaces processes at a commit.
	restarter restarter

	// mu is held for the whole of a request, and guards the fields below it.
	mu sync.Mutex
	// held is the prepare that holds the workload, or nil while it runs.
	held *protocol.Declaration
	// ack is the answer to this clone's one repair, from then until the commit.
	ack *protocol.Message
	// ruined is why a commit failed after it had begun to restart processes.
	ruined error
	// committed and resumed are the last transactions that ended so. Both requests may be repeated.
	committed, resumed string

	// preparing maps each prepare in progress to its cancel function, so that a resume can cut it short.
	preparing sync.Map
}

// New returns an agent for a system whose workload is running.
func New(system repair.System, hooks ...repair.Hook) *Agent {
	return &Agent{system: system, hooks: hooks, started: time.Now()}
}

// Serve answers each connection until the listener fails.
func (a *Agent) Serve(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go a.serve(conn)
	}
}

func (a *Agent) serve(conn net.Conn) {
	defer conn.Close()
	stream := protocol.NewStream(conn)
	for {
		request, err := stream.Receive()
		var reply protocol.Message
		switch {
		case err == nil:
			if request.WallClockNS > 0 {
				request.WallClockNS += int64(a.age(request, stream.Began()))
			}
			reply = a.handle(request)
		case errors.Is(err, protocol.ErrMalformed):
			reply = refusal(request, err)
		default:
			return
		}
		if stream.Send(reply) != nil {
			return
		}
	}
}

// age returns the least time that can have passed since the host read its clock for a request.
func (a *Agent) age(request protocol.Message, beganToArrive time.Time) time.Duration {
	age := time.Since(beganToArrive)
	if request.UptimeNS > 0 {
		age = max(age, time.Since(a.started)-time.Duration(request.UptimeNS))
	}
	return age
}

func refusal(request protocol.Message, reason error) protocol.Message {
	return protocol.Message{
		Type: protocol.Refusal, Transaction: request.Transaction, Refuses: request.Type, Error: fmt.Sprintf("%.1000s", reason.Error()),
	}
}

func (a *Agent) handle(request protocol.Message) protocol.Message {
	received := time.Now()
	timeout := time.Minute
	if request.TimeoutMS > 0 {
		timeout = time.Duration(min(request.TimeoutMS, (24*time.Hour).Milliseconds())) * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	switch request.Type {
	case protocol.Prepare:
		a.preparing.Store(request.Transaction, cancel)
		defer a.preparing.Delete(request.Transaction)
	case protocol.Resume:
		if cutShort, ok := a.preparing.Load(request.Transaction); ok {
			cutShort.(context.CancelFunc)()
		}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	var reply protocol.Message
	var err error
	switch request.Type {
	case protocol.Hello:
		if reply.Type = protocol.Welcome; request.AskUptime {
			reply.UptimeNS = int64(received.Sub(a.started))
		}
	case protocol.Prepare:
		reply, err = a.prepare(ctx, request.Transaction)
	case protocol.Resume:
		reply.Type, err = protocol.Resumed, a.resume(ctx, request, received)
	case protocol.Repair:
		reply, err = a.repair(ctx, request)
	case protocol.Commit:
		reply.Type, err = protocol.Ready, a.commit(ctx, request.Transaction)
	default:
		err = fmt.Errorf("unknown request %.40q", request.Type)
	}
	if err != nil {
		return refusal(request, err)
	}
	reply.Transaction = request.Transaction
	return reply
}

func (a *Agent) prepare(ctx context.Context, transaction string) (protocol.Message, error) {
	if transaction == a.resumed {
		return protocol.Message{}, errors.New("this prepare was already given up")
	}
	if err := a.checkStillSource(); err != nil {
		return protocol.Message{}, fmt.Errorf("a clone cannot be captured before it is ready: %w", err)
	}
	guest, err := a.declare(ctx, transaction)
	if err != nil {
		return protocol.Message{}, err
	}
	// From here on the workload may be held, whatever fails: the host's resume undoes it.
	wasHeld := a.held != nil
	a.held, a.committed = guest, ""
	if !wasHeld {
		if err := repair.RunHooks(ctx, a.hooks, repair.Event{Kind: repair.PreSnapshot}); err != nil {
			return protocol.Message{}, errors.Join(err, a.release(context.WithoutCancel(ctx)))
		}
	}
	if err := a.system.Freeze(ctx); err != nil {
		return protocol.Message{}, errors.Join(err, a.release(context.WithoutCancel(ctx)))
	}
	// Only now can neither hooks nor workload change the online set.
	if guest.OnlineVPs, err = repair.CountOnline(a.system); err != nil {
		return protocol.Message{}, errors.Join(err, a.release(context.WithoutCancel(ctx)))
	}
	return protocol.Message{
		Type: protocol.Prepared, Capabilities: guest.Capabilities, Generation: guest.Generation, VPs: guest.OnlineVPs,
	}, nil
}

func (a *Agent) declare(ctx context.Context, transaction string) (*protocol.Declaration, error) {
	guest := &protocol.Declaration{Prepare: transaction, Capabilities: a.system.Capabilities()}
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

// checkStillSource fails in a clone that is not ready yet.
func (a *Agent) checkStillSource() error {
	if a.ack != nil {
		return errors.New("a repair has begun")
	}
	if a.held == nil || !a.held.Can(protocol.StepGeneration) {
		return nil
	}
	now, err := a.system.Generation()
	if err == nil && now != a.held.Generation {
		err = errors.New("the generation has changed")
	}
	return err
}

func (a *Agent) resume(ctx context.Context, request protocol.Message, received time.Time) error {
	if a.held != nil && a.held.Prepare != request.Transaction {
		return errors.New("another prepare holds the workload")
	}
	if err := a.checkStillSource(); err != nil {
		return fmt.Errorf("a clone needs a repair, not a resume: %w", err)
	}
	a.resumed = request.Transaction
	if a.held == nil {
		return nil
	}
	// The clock has missed the pause. An older host sends no time.
	var err error
	if request.WallClockNS > 0 && a.held.Can(protocol.StepWallClock) {
		if err = a.system.SetWallClock(time.Unix(0, request.WallClockNS).Add(time.Since(received))); err != nil {
			err = fmt.Errorf("setting the wall clock: %w", err)
		}
	}
	// The workload is released all the same: a host stops a source that it cannot resume.
	return errors.Join(err, a.release(ctx))
}

// release undoes a prepare in the source.
func (a *Agent) release(ctx context.Context) error {
	if err := a.system.Thaw(); err != nil {
		return err
	}
	a.held = nil
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return repair.RunHooks(ctx, a.hooks, repair.Event{Kind: repair.PostResume})
}

func (a *Agent) repair(ctx context.Context, request protocol.Message) (protocol.Message, error) {
	switch {
	case a.held == nil || a.held.Prepare != request.Prepare:
		return protocol.Message{}, errors.New("the workload is not held by the prepare that this repair names")
	case a.ack == nil:
		ack := repair.Run(ctx, a.system, a.hooks, a.held, request)
		a.ack = &ack
	case a.ack.Transaction != request.Transaction:
		return protocol.Message{}, errors.New("this clone has had its one repair")
	}
	return *a.ack, nil
}

func (a *Agent) commit(ctx context.Context, transaction string) error {
	if transaction == a.committed {
		return nil
	}
	if a.ack == nil || a.ack.Transaction != transaction {
		return errors.New("no repair of this transaction was acknowledged")
	}
	if slices.ContainsFunc(a.ack.Steps, func(r protocol.StepResult) bool { return r.Status == protocol.Failed }) {
		return errors.New("the repair failed")
	}
	if a.ruined != nil {
		return a.ruined
	}
	if err := a.thawClone(ctx); err != nil {
		return err
	}
	a.held, a.ack, a.committed = nil, nil, transaction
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
	if a.ruined = a.restarter.kill(starting); a.ruined != nil {
		return a.ruined
	}
	if err := a.system.Thaw(); err != nil {
		return err
	}
	if a.ruined = a.restarter.start(starting); a.ruined != nil {
		// This fails if nothing is left to hold. The host destroys the clone in any case.
		_ = a.system.Freeze(ctx)
	}
	return a.ruined
}
