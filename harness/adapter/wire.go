package adapter

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/creachadair/jrpc2"
)

const (
	// maxMessageBytes limits a line.
	maxMessageBytes = 1 << 20
	// vmmFailed is the JSON-RPC error code whose data is an Error.
	vmmFailed jrpc2.Code = 1
)

// lines is a jrpc2 channel with a limit on the length of a message.
type lines struct {
	scanner *bufio.Scanner
	conn    io.WriteCloser
}

func newLines(conn io.ReadWriteCloser) *lines {
	scanner := bufio.NewScanner(conn)
	scanner.Buffer(nil, maxMessageBytes)
	return &lines{scanner: scanner, conn: conn}
}

func (l *lines) Send(message []byte) error {
	_, err := l.conn.Write(append(message, '\n'))
	return err
}

func (l *lines) Recv() ([]byte, error) {
	if l.scanner.Scan() {
		return bytes.Clone(l.scanner.Bytes()), nil
	}
	switch err := l.scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("a message is longer than %d bytes", maxMessageBytes)
	case err != nil:
		return nil, err
	}
	return nil, io.EOF
}

func (l *lines) Close() error { return l.conn.Close() }
