// Package probe observes a guest from inside, for the cases. The probe is a process of its own beside any
// agent. It keeps running while the workload is held, and no production image has it.
//
// Each operation is declared beside the code that serves it. Host and guest are always the same build.
// Operations that only one architecture has are in its _GOARCH.go files.
package probe

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"

	"github.com/clonecheck/clonecheck/guestagent/internal/frame"
)

// Port is the vsock port on which the probe listens.
const Port = 1025

const portCount = 4

// PortOf returns the vsock port on which to call a guest that is a number of restores away from its boot. Some VMMs
// reuse the host's ports in a clone. Another port of the guest keeps a new connection apart from a socket of the source.
func PortOf(generation int) uint32 { return Port + uint32(generation%portCount) }

const maxMessageBytes = 256 << 10

// ErrFailed is wrapped by the error of an operation that reached the probe and failed there.
var ErrFailed = errors.New("the probe failed")

// None is the argument or result of an operation that has none.
type None struct{}

// Op is an operation with its argument and result types.
type Op[Argument, Result any] struct{ name string }

// handlers holds every operation that define has declared.
var handlers = map[string]func(*server, json.RawMessage) (any, error){}

func define[Argument, Result any](name string, serve func(*server, Argument) (Result, error)) Op[Argument, Result] {
	handlers[name] = func(s *server, raw json.RawMessage) (any, error) {
		var argument Argument
		if err := json.Unmarshal(raw, &argument); err != nil {
			return nil, err
		}
		return serve(s, argument)
	}
	return Op[Argument, Result]{name}
}

// String returns the operation's name.
func (op Op[Argument, Result]) String() string { return op.name }

// message is a request or a reply. A request without an ID gets no reply.
type message struct {
	ID    string          `json:"id,omitempty"`
	Op    string          `json:"op,omitempty"`
	Body  json.RawMessage `json:"body,omitempty"`
	Error string          `json:"error,omitempty"`
}

func send(conn net.Conn, m message, body any) (err error) {
	if m.Body, err = json.Marshal(body); err != nil {
		return err
	}
	payload, err := json.Marshal(m)
	if err != nil {
		return err
	}
	if len(payload) > maxMessageBytes {
		return send(conn, message{ID: m.ID, Error: "the result is too large"}, nil)
	}
	_, err = conn.Write(frame.Encode(payload))
	return err
}

// Client calls a probe, one operation at a time.
type Client struct {
	conn   net.Conn
	frames *frame.Reader
}

// NewClient takes over a connection to a probe.
func NewClient(conn net.Conn) *Client {
	return &Client{conn: conn, frames: frame.NewReader(conn, maxMessageBytes)}
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }

// Send starts the operation without waiting for it, and hears nothing of how it ends.
func (op Op[Argument, Result]) Send(c *Client, argument Argument) error {
	return send(c.conn, message{Op: op.name}, argument)
}

// Call runs the operation. If ctx ends first, the client is closed.
func (op Op[Argument, Result]) Call(ctx context.Context, c *Client, argument Argument) (result Result, err error) {
	defer context.AfterFunc(ctx, func() { c.Close() })()
	id := rand.Text()[:10]
	err = send(c.conn, message{ID: id, Op: op.name}, argument)
	for err == nil {
		var payload []byte
		var reply message
		// A serial line may still carry a reply from before the snapshot, and echoes a request until it is raw.
		if payload, err = c.frames.Next(); err != nil || json.Unmarshal(payload, &reply) != nil || reply.ID != id || reply.Op != "" {
			continue
		}
		if reply.Error != "" {
			return result, fmt.Errorf("%w in %s: %.500s", ErrFailed, op.name, reply.Error)
		}
		return result, json.Unmarshal(reply.Body, &result)
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return result, fmt.Errorf("no answer to %s: %w", op.name, err)
}
