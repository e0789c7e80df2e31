// Package guestagent is the guest's side of a clone: it holds the workload for a snapshot, repairs a
// clone, and releases the workload only when the host commits.
package guestagent

import (
	"context"
	"errors"
	"fmt"
	"net"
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
	// network, if set, lets the agent declare that step.
	network repair.Network
	// notify, if set, tells the workload of a wake's seed.
	notify func(unique []byte) error

	// mu is held for the whole of a request, and guards the fields below it.
	mu sync.Mutex
	// held is the prepare that holds the workload, or nil while it runs.
	held *protocol.Declaration
	// hooked says that the pre-snapshot hooks have all run for held.
	hooked bool
	// answered is the last prepare that succeeded, and resumed the last that was given up. resumeFailure is what
	// went wrong in the resume of answered.
	answered, resumed string
	resumeFailure     error
	// repaired is this clone's one repair, from then until the next prepare.
	repaired *repairRecord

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
		clear(request.Seed)
		request.Data.Wipe()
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
		Type: protocol.Refusal, Transaction: request.Transaction, Refuses: request.Type, Error: brief(reason),
	}
}

// brief keeps a reply within the limit of a frame.
func brief(err error) string { return fmt.Sprintf("%.1000s", err.Error()) }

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
		reply, err = a.resume(ctx, request, received)
	case protocol.Repair:
		reply, err = a.repair(ctx, request)
	case protocol.Commit:
		reply, err = a.commit(ctx, request.Transaction)
	case protocol.Wake:
		reply, err = a.wake(ctx, request, received)
	case protocol.Query:
		reply = a.standing(ctx)
	default:
		err = fmt.Errorf("unknown request %.40q", request.Type)
	}
	if err != nil {
		reply = refusal(request, err)
		a.describe(ctx, request, &reply)
	}
	reply.Transaction = request.Transaction
	return reply
}
