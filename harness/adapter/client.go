package adapter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/creachadair/jrpc2"
)

// Client is a Target at the other end of a connection. Any error but an *Error means that the adapter
// broke or was not asked, and says nothing of the VMM's conformance.
type Client struct {
	rpc    *jrpc2.Client
	claims claims

	mu      sync.Mutex
	stopped error
}

var _ Target = (*Client)(nil)

// NewClient takes over conn.
func NewClient(conn io.ReadWriteCloser) *Client {
	c := &Client{}
	c.rpc = jrpc2.NewClient(clientLines{newLines(conn), c.stop}, &jrpc2.ClientOptions{
		OnStop: func(_ *jrpc2.Client, err error) { c.stop(err) },
	})
	return c
}

// clientLines is the client's channel. Each way in which it can fail ends the connection, with a reason.
type clientLines struct {
	*lines
	stop func(reason error)
}

// Send leaves a failure to the reader, so that the reason does not depend on which of the two notices first
// that the adapter has ended. The timer is for one that has closed only its input.
func (l clientLines) Send(message []byte) error {
	if err := l.lines.Send(message); err != nil {
		time.AfterFunc(time.Second, func() {
			l.stop(fmt.Errorf("it stopped reading requests: %w", err))
			l.Close()
		})
	}
	return nil
}

func (l clientLines) Recv() ([]byte, error) {
	line, err := l.lines.Recv()
	if err == nil && !isResponse(line) {
		err = fmt.Errorf("it wrote %.120q, which is not a JSON-RPC 2.0 response; logs belong on standard error", line)
	}
	if err != nil {
		l.stop(err)
	}
	return line, err
}

func isResponse(line []byte) bool {
	var reply struct {
		Version string          `json:"jsonrpc"`
		ID      json.RawMessage `json:"id"`
		Method  string          `json:"method"`
		Result  json.RawMessage `json:"result"`
		Error   *struct{}       `json:"error"`
	}
	return json.Unmarshal(line, &reply) == nil && reply.Version == "2.0" && reply.ID != nil && reply.Method == "" &&
		(reply.Result != nil || reply.Error != nil)
}

func (c *Client) stop(reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped == nil {
		c.stopped = reason
	}
}

// Err says why the connection has ended, or is nil.
func (c *Client) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped == nil && c.rpc.IsStopped() || errors.Is(c.stopped, io.EOF) {
		return errors.New("it closed the connection")
	}
	return c.stopped
}

// Close ends the connection.
func (c *Client) Close() error { return c.rpc.Close() }

// call logs the method, the VM, the time and the cause of a failure. Parameters, results and messages stay
// out of the log, because they may hold a seed.
func call[Result any](ctx context.Context, c *Client, method string, params any) (result Result, err error) {
	if request, ok := params.(interface{ machine() Machine }); ok {
		if err := c.claims.check(request.machine()); err != nil {
			return result, err
		}
	}
	started := time.Now()
	err = c.explain(ctx, method, c.rpc.CallResult(ctx, method, params, &result))
	attributes := []any{"method", method}
	if request, ok := params.(interface{ vmName() string }); ok {
		attributes = append(attributes, "vm", request.vmName())
	}
	attributes = append(attributes, "took", time.Since(started))
	if failure, ok := errors.AsType[*Error](err); ok {
		attributes = append(attributes, "error", fmt.Sprintf("%.20s", failure.Cause))
	} else if err != nil {
		attributes = append(attributes, "error", "no valid answer")
	}
	slog.Debug("adapter call", attributes...)
	return result, err
}

// explain turns an error of jrpc2 into the VMM's *Error, or into the way in which the adapter broke.
func (c *Client) explain(ctx context.Context, method string, err error) error {
	if err == nil {
		return nil
	}
	if remote, ok := errors.AsType[*jrpc2.Error](err); ok && remote.Code == vmmFailed {
		failure := &Error{Message: remote.Message}
		if json.Unmarshal(remote.Data, failure) == nil && failure.Cause != "" {
			return failure
		}
		err = fmt.Errorf("its error has no cause in its data: %.200s", remote.Message)
	} else if ctx.Err() != nil {
		err = fmt.Errorf("no answer: %w", context.Cause(ctx))
	} else if stopped := c.Err(); stopped != nil {
		err = stopped
	}
	return fmt.Errorf("the adapter broke in %q: %w", method, err)
}

func (c *Client) do(ctx context.Context, method string, params any) error {
	_, err := call[json.RawMessage](ctx, c, method, params)
	return err
}

// Describe implements Target, and checks that the answer is one that the harness can work with.
func (c *Client) Describe(ctx context.Context) (Description, error) { return c.describe(ctx, nil) }

func (c *Client) describe(ctx context.Context, params any) (Description, error) {
	d, err := call[Description](ctx, c, "describe", params)
	c.claims.Store(&d)
	switch {
	case err != nil:
	case d.Protocol != Protocol:
		err = fmt.Errorf("the adapter speaks protocol %d, and this clonecheck speaks %d", d.Protocol, Protocol)
	case d.Name == "":
		err = errors.New("the adapter's description has no name")
	case d.Unavailable != "":
	case d.Transport != Vsock && d.Transport != Serial:
		err = fmt.Errorf("the adapter's transport is %.40q, not %q or %q", d.Transport, Vsock, Serial)
	case len(d.ClockPolicies) == 0 || d.MaxVPs < 1 || d.GenerationDevice == "":
		err = errors.New("the adapter's description needs clock_policies, max_vps and generation_device")
	}
	return d, err
}

// Boot implements Target.
func (c *Client) Boot(ctx context.Context, r BootRequest) error { return c.do(ctx, "boot", r) }

// Prepare implements Target.
func (c *Client) Prepare(ctx context.Context, r Request) error { return c.do(ctx, "prepare", r) }

// Pause implements Target.
func (c *Client) Pause(ctx context.Context, r Request) error { return c.do(ctx, "pause", r) }

// Resume implements Target.
func (c *Client) Resume(ctx context.Context, r Request) error { return c.do(ctx, "resume", r) }

// Snapshot implements Target.
func (c *Client) Snapshot(ctx context.Context, r SnapshotRequest) error {
	return c.do(ctx, "snapshot", r)
}

// Restore implements Target.
func (c *Client) Restore(ctx context.Context, r RestoreRequest) (RestoreResult, error) {
	if len(r.NICs) > 0 && !c.claims.latest().Has(NetworkIdentity) {
		return RestoreResult{}, fmt.Errorf("%w: %s", ErrUnclaimed, NetworkIdentity.Unclaimed())
	}
	return call[RestoreResult](ctx, c, "restore", r)
}

// Cancel implements Target.
func (c *Client) Cancel(ctx context.Context, r Request) error { return c.do(ctx, "cancel", r) }

// Destroy implements Target.
func (c *Client) Destroy(ctx context.Context, r Request) error { return c.do(ctx, "destroy", r) }

// Status implements Target.
func (c *Client) Status(ctx context.Context, r Request) (Status, error) {
	return call[Status](ctx, c, "status", r)
}

// Alter implements Target.
func (c *Client) Alter(ctx context.Context, r AlterRequest) error { return c.do(ctx, "alter", r) }
