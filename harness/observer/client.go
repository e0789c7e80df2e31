package observer

import (
	"context"
	"encoding/json"
	"io"
	"slices"

	"github.com/creachadair/jrpc2"
	"github.com/creachadair/jrpc2/channel"
)

// Role is the first argument with which a program must call Serve.
const Role = "observer"

// The methods that an observer serves.
const (
	watchMethod  = "watch"
	recordMethod = "record"
)

// Args returns the arguments, from Role on, of an observer that runs command. Its descriptor 3 must be a socket
// whose other end goes to NewClient. Its standard streams become the command's.
func Args(host Host, command []string) []string {
	text, _ := json.Marshal(host) // Host has nothing that cannot be encoded.
	return slices.Concat([]string{Role, string(text)}, command)
}

// Client is the caller's end of an observer.
type Client struct{ rpc *jrpc2.Client }

// NewClient takes over conn.
func NewClient(conn io.ReadWriteCloser) *Client {
	return &Client{jrpc2.NewClient(channel.Line(conn, conn), nil)}
}

// Watch ends the faults of the last watch, and begins a new record.
func (c *Client) Watch(ctx context.Context, faults Faults) error {
	_, err := c.rpc.Call(ctx, watchMethod, faults)
	return err
}

// Record returns what the current watch has seen. It fails if the observer has missed anything.
func (c *Client) Record(ctx context.Context) (record Record, err error) {
	err = c.rpc.CallResult(ctx, recordMethod, nil, &record)
	return record, err
}

// Close lets the observer exit once its command has.
func (c *Client) Close() { c.rpc.Close() }
