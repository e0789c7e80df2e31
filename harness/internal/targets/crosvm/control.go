package crosvm

import (
	"context"
	"encoding/json"
	"fmt"
	"net"

	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

// control is crosvm's control socket, on which each packet is one JSON value.
type control struct {
	process *external.Process
	// conn is nil after a request that was given up, whose answer must not be taken for the next one's.
	conn net.Conn
}

func dialControl(ctx context.Context, process *external.Process) (*control, error) {
	c := &control{process: process}
	return c, c.connect(ctx)
}

func (c *control) connect(ctx context.Context) (err error) {
	if c.conn == nil {
		c.conn, err = c.process.Dial(ctx, "unixpacket")
	}
	return err
}

func (c *control) Close() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

// request expects the answer "Ok". A refusal holds only an error number, and its reason is in the log.
func (c *control) request(ctx context.Context, name string, fields external.Object) error {
	var request any = name
	if fields != nil {
		request = external.Object{name: fields}
	}
	answer, err := c.exchange(ctx, request)
	switch {
	case err != nil:
		c.Close()
		return fmt.Errorf("%s: %w", name, err)
	case answer != `"Ok"`:
		return fmt.Errorf("%s: it answered %.200q%s", name, answer, c.process.Said())
	}
	return nil
}

func (c *control) exchange(ctx context.Context, request any) (string, error) {
	packet, err := json.Marshal(request)
	if err == nil {
		err = c.connect(ctx)
	}
	if err != nil {
		return "", err
	}
	conn := c.conn
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	answer, size := make([]byte, 4096), 0
	if _, err = conn.Write(packet); err == nil {
		size, err = conn.Read(answer)
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	return string(answer[:size]), err
}
