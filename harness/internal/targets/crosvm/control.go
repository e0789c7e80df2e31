package crosvm

import (
	"context"
	"encoding/json"
	"fmt"
	"net"

	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

// driver speaks on crosvm's control socket, on which each packet is one JSON value.
type driver struct {
	process *external.Process
	// conn is nil after a request that was given up, whose answer must not be taken for the next one's.
	conn net.Conn
}

func (d *driver) connect(ctx context.Context) (err error) {
	if d.conn == nil {
		d.conn, err = d.process.Dial(ctx, "unixpacket")
	}
	return err
}

func (d *driver) Close() {
	if d.conn != nil {
		d.conn.Close()
		d.conn = nil
	}
}

// request expects the answer "Ok". A refusal holds only an error number, and its reason is in the log.
func (d *driver) request(ctx context.Context, name string, fields external.Object) error {
	var request any = name
	if fields != nil {
		request = external.Object{name: fields}
	}
	answer, err := d.exchange(ctx, request)
	switch {
	case err != nil:
		d.Close()
		return fmt.Errorf("%s: %w", name, err)
	case answer != `"Ok"`:
		return fmt.Errorf("%s: it answered %.200q%s", name, answer, d.process.Said())
	}
	return nil
}

func (d *driver) exchange(ctx context.Context, request any) (string, error) {
	packet, err := json.Marshal(request)
	if err == nil {
		err = d.connect(ctx)
	}
	if err != nil {
		return "", err
	}
	conn := d.conn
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
