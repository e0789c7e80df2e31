package protocol

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// errCut marks an exchange that ended with its connection, and not with an answer.
var errCut = errors.New("the connection to the agent ended")

// Host is the host's side of the handshake with one guest. It runs one exchange at a time.
type Host struct {
	// Dial connects to the agent.
	Dial func(context.Context) (net.Conn, error)
	// Transcript, if set, receives each message as a line of JSON, with the seed's length and the data's keys in their place.
	Transcript io.Writer

	conn   net.Conn
	stream *Stream
	// prepared is the last prepare that the guest answered.
	prepared string
	// sent is when the last request left. agentStart is the earliest that the agent's uptime can have been zero, if known.
	sent, agentStart time.Time
	repairSent       time.Time
}

// NewTransaction returns a name that no other exchange has.
func NewTransaction() string { return rand.Text() }

// Close ends the connection, if there is one. The next exchange dials again.
func (h *Host) Close() {
	if h.conn != nil {
		h.conn.Close()
		h.conn = nil
	}
}

// AwaitAgent returns once the agent of a booting guest answers.
func (h *Host) AwaitAgent(ctx context.Context) error {
	// A serial line has no connections, so a hello that came before the agent is simply lost.
	const helloTimeout = time.Second
	hello := Message{Type: Hello, Transaction: NewTransaction()}
	for {
		attempt, cancel := context.WithTimeout(ctx, helloTimeout)
		_, err := h.repeat(attempt, hello, Welcome)
		unanswered := attempt.Err() != nil && ctx.Err() == nil
		cancel()
		if err == nil || !unanswered {
			return err
		}
	}
}

// Prepare has the guest hold its workload and declare its capabilities. Whatever it returns, the
// workload may be held until Resume names the same transaction.
func (h *Host) Prepare(ctx context.Context, transaction string) (*Declaration, error) {
	reply, err := h.exchange(ctx, Message{Type: Prepare, Transaction: transaction}, Prepared)
	if err != nil {
		return nil, err
	}
	if reply.VPs < 1 {
		return nil, fmt.Errorf("%w: the guest declared %d online VPs", ErrMalformed, reply.VPs)
	}
	h.prepared = transaction
	return &Declaration{
		Prepare: transaction, Capabilities: reply.Capabilities, Generation: reply.Generation, OnlineVPs: reply.VPs,
		NICs: ClipNICs(reply.NICs, nil),
	}, nil
}

// Resume sets the wall clock of a source and lets its workload carry on. It also voids a prepare that has
// not finished.
func (h *Host) Resume(ctx context.Context, prepare string) error {
	_, err := h.resume(ctx, Message{Type: Resume, Transaction: prepare})
	return err
}

// ResumeDeclared is Resume for a prepare that the guest has answered, perhaps to another process. It also fails
// in a guest that never did, and if an earlier resume released the workload and then failed.
func (h *Host) ResumeDeclared(ctx context.Context, guest *Declaration) error {
	h.prepared = guest.Prepare
	reply, err := h.resume(ctx, Message{Type: Resume, Transaction: guest.Prepare, Prepare: guest.Prepare})
	if err == nil && reply.Error != "" {
		return &RefusalError{Request: Resume, Reason: "an earlier one failed: " + reply.Error, State: StateRunning}
	}
	return err
}

func (h *Host) resume(ctx context.Context, request Message) (Message, error) {
	h.agentStart = time.Time{}
	// A prepare that has not finished would keep a hello waiting.
	if h.prepared == request.Transaction {
		if err := h.pairClocks(ctx); err != nil {
			return Message{}, err
		}
	}
	return h.repeat(ctx, request, Resumed)
}

// pairClocks waits until the guest answers, and learns how its uptime stands to the host's clock. The agent can then
// tell how long the host's time was on its way, to within the quickest of these exchanges.
func (h *Host) pairClocks(ctx context.Context) error {
	// A guest is slow to answer its first message, while its memory is faulted in.
	const quickEnough, mostHellos = 200 * time.Millisecond, 4
	h.agentStart = time.Time{}
	for range mostHellos {
		welcome, err := h.repeat(ctx, Message{Type: Hello, Transaction: NewTransaction(), AskUptime: true}, Welcome)
		if err != nil || welcome.UptimeNS <= 0 {
			return err
		}
		if start := h.sent.Add(-time.Duration(welcome.UptimeNS)); start.After(h.agentStart) {
			h.agentStart = start
		}
		if time.Since(h.sent) <= quickEnough {
			break
		}
	}
	return nil
}

// Repair has a clone repair itself, and returns its acknowledgement if that can be accepted. The workload
// stays held until Commit.
func (h *Host) Repair(ctx context.Context, guest *Declaration, order Order) (Message, error) {
	if err := guest.CheckOrder(order); err != nil {
		return Message{}, err
	}
	if err := h.pairClocks(ctx); err != nil {
		return Message{}, err
	}
	request := Message{
		Type: Repair, Transaction: NewTransaction(), Prepare: guest.Prepare, Generation: order.Generation,
		Identity: order.Identity, Seed: order.Seed, VPs: order.VPs,
		AskNetwork: guest.Can(StepNetwork), NICs: order.NICs, Data: order.Data,
	}
	ack, err := h.exchange(ctx, request, Repaired)
	if err != nil {
		return Message{}, err
	}
	if err := accept(guest, request, ack); err != nil {
		return Message{}, err
	}
	// This is the moment of acceptance: a cancel that came before it wins.
	if ctx.Err() != nil {
		return Message{}, context.Cause(ctx)
	}
	return ack, nil
}

// Commit releases the workload of a clone whose acknowledgement was accepted, and waits until it is ready.
func (h *Host) Commit(ctx context.Context, ack Message) error {
	_, err := h.commit(ctx, ack)
	return err
}

func (h *Host) commit(ctx context.Context, ack Message) (Message, error) {
	return h.repeat(ctx, Message{Type: Commit, Transaction: ack.Transaction}, Ready)
}

// Wake lets a VM that was paused to disk carry on as itself, whatever its generation ID now is. It gets the time and
// the seed, and keeps all else. Guest is nil if it was paused without a prepare. No other copy of it may ever run.
func (h *Host) Wake(ctx context.Context, guest *Declaration, seed []byte) (Message, error) {
	request := Message{Type: Wake, Transaction: NewTransaction(), Seed: seed}
	if guest != nil {
		if !guest.Can(CanWake) {
			return Message{}, Lacks(CanWake)
		}
		request.Prepare = guest.Prepare
	}
	if err := h.pairClocks(ctx); err != nil {
		return Message{}, err
	}
	reply, err := h.repeat(ctx, request, Woken)
	if err == nil && reply.Error != "" {
		return Message{}, &RefusalError{Request: Wake, Reason: "an earlier one failed: " + reply.Error, State: StateRunning}
	}
	return reply, err
}

// Query asks where the guest stands, and changes nothing.
func (h *Host) Query(ctx context.Context) (Message, error) {
	return h.repeat(ctx, Message{Type: Query, Transaction: NewTransaction()}, Standing)
}

// RepairSent returns when the last repair left, which ends the wait for the agent. It is zero if none did.
func (h *Host) RepairSent() time.Time { return h.repairSent }

// repeat is exchange for a request that is safe to send again after a lost connection.
func (h *Host) repeat(ctx context.Context, request Message, want Type) (Message, error) {
	for {
		reply, err := h.exchange(ctx, request, want)
		if !errors.Is(err, errCut) {
			return reply, err
		}
		if pause(ctx) != nil {
			return Message{}, fmt.Errorf("%w: %w", context.Cause(ctx), err)
		}
	}
}

func (h *Host) exchange(ctx context.Context, request Message, want Type) (Message, error) {
	if err := h.connect(ctx); err != nil {
		return Message{}, err
	}
	if deadline, ok := ctx.Deadline(); ok {
		request.TimeoutMS = max(time.Until(deadline).Milliseconds(), 1)
	}
	// The clock is read for each attempt, and after the connection is made.
	if h.sent = time.Now(); request.Type == Repair || request.Type == Resume || request.Type == Wake {
		request.WallClockNS = h.sent.UnixNano()
		if !h.agentStart.IsZero() {
			request.UptimeNS = int64(h.sent.Sub(h.agentStart))
		}
	}
	if request.Type == Repair {
		h.repairSent = h.sent
	}
	conn := h.conn
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	reply, err := h.converse(request, want)
	if err != nil || ctx.Err() != nil {
		h.Close()
	}
	if ctx.Err() != nil {
		return Message{}, fmt.Errorf("waiting for the guest's %q: %w", want, context.Cause(ctx))
	}
	return reply, err
}

func (h *Host) converse(request Message, want Type) (Message, error) {
	h.record("host", request)
	if err := h.stream.Send(request); err != nil {
		return Message{}, fmt.Errorf("%w while %q was sent: %w", errCut, request.Type, err)
	}
	// Replies to exchanges that were given up may still come. The limit keeps a guest from sending them for ever.
	const maxStale = 64
	for range maxStale {
		reply, err := h.stream.Receive()
		if errors.Is(err, ErrMalformed) {
			return Message{}, fmt.Errorf("in place of %q: %w", want, err)
		}
		if err != nil {
			return Message{}, fmt.Errorf("%w before %q: %w", errCut, want, err)
		}
		h.record("guest", reply)
		ours := reply.Transaction == request.Transaction && (reply.Refuses == "" || reply.Refuses == request.Type)
		switch {
		case ours && reply.Type == want:
			return reply, nil
		case ours && reply.Type == Refusal:
			return Message{}, &RefusalError{Request: request.Type, Reason: reply.Error, State: reply.State, Earlier: reply.Earlier}
		case ours && request.Type == Hello && reply.Type == Hello:
			// A serial port echoes from when the agent opens it until the agent has made it raw.
		case want == Repaired && reply.Type == Repaired:
			return Message{}, fmt.Errorf("%w: it is for transaction %.40q, not %q", ErrBadAcknowledgement, reply.Transaction, request.Transaction)
		case ours && (want != Resumed || reply.Type != Prepared):
			return Message{}, fmt.Errorf("%w: %.40q in place of %q", ErrMalformed, reply.Type, want)
		}
	}
	return Message{}, fmt.Errorf("%w: %d replies to other transactions in place of %q", ErrMalformed, maxStale, want)
}

// connect dials until the agent listens.
func (h *Host) connect(ctx context.Context) error {
	for h.conn == nil {
		conn, err := h.Dial(ctx)
		if err == nil {
			h.conn, h.stream = conn, NewStream(conn)
		} else if path, tooLong := overlongSocket(err); tooLong {
			return fmt.Errorf("connecting to the agent: the socket's path %s is longer than the %d bytes that Linux allows", path, maxSocketPath)
		} else if pause(ctx) != nil {
			return fmt.Errorf("connecting to the agent: %w (last attempt: %s)", context.Cause(ctx), err.Error())
		}
	}
	return nil
}

const maxSocketPath = 107

// overlongSocket recognises a failed dial that no later attempt can fix.
func overlongSocket(err error) (path string, tooLong bool) {
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		if address, ok := failure.Addr.(*net.UnixAddr); ok {
			return address.Name, len(address.Name) > maxSocketPath
		}
	}
	return "", false
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(20 * time.Millisecond):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (h *Host) record(from string, message Message) {
	if h.Transcript == nil {
		return
	}
	line := struct {
		At        time.Time `json:"at"`
		From      string    `json:"from"`
		SeedBytes int       `json:"seed_bytes,omitempty"`
		DataKeys  []string  `json:"data_keys,omitempty"`
		Message   Message   `json:"message"`
	}{time.Now(), from, len(message.Seed), message.Data.Keys(), message}
	line.Message.Seed, line.Message.Data = nil, nil
	// A transcript that cannot be written must not fail a restore.
	_ = json.NewEncoder(h.Transcript).Encode(line)
}
