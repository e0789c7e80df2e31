package qemu

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

const maxLineBytes = 1 << 20

// monitor is a QMP connection. A command that is given up closes it.
type monitor struct {
	conn  io.ReadWriteCloser
	lines *bufio.Scanner
}

func newMonitor(conn io.ReadWriteCloser) *monitor {
	lines := bufio.NewScanner(conn)
	lines.Buffer(nil, maxLineBytes)
	return &monitor{conn: conn, lines: lines}
}

// execute runs a command. Its arguments and result may be nil.
func (m *monitor) execute(ctx context.Context, command string, arguments external.Object, result any) error {
	defer context.AfterFunc(ctx, func() { m.conn.Close() })()
	request := external.Object{"execute": command}
	if arguments != nil {
		request["arguments"] = arguments
	}
	err := json.NewEncoder(m.conn).Encode(request)
	if err == nil {
		err = m.receive(result)
	}
	if err != nil {
		return fmt.Errorf("QMP %s: %w", command, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

// receive passes over the greeting and events.
func (m *monitor) receive(result any) error {
	for m.lines.Scan() {
		var message struct {
			Greeting json.RawMessage `json:"QMP"`
			Event    string          `json:"event"`
			Return   json.RawMessage `json:"return"`
			Error    *struct {
				Description string `json:"desc"`
			} `json:"error"`
		}
		err := json.Unmarshal(m.lines.Bytes(), &message)
		switch {
		case err == nil && message.Error != nil:
			return errors.New(message.Error.Description)
		case err == nil && message.Return != nil:
			if result == nil {
				return nil
			}
			return json.Unmarshal(message.Return, result)
		case err != nil || message.Greeting == nil && message.Event == "":
			return fmt.Errorf("the answer %.120q is not QMP", m.lines.Bytes())
		}
	}
	return cmp.Or(m.lines.Err(), io.ErrUnexpectedEOF)
}
