package lab

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"

	"github.com/hashicorp/yamux"
)

// labConn gives a stream the manners of a socket: a yamux Close ends only the sending side.
type labConn struct {
	net.Conn
	stream *stream
	lab    *Lab
	closed atomic.Bool
}

func (c *labConn) Read(p []byte) (int, error) {
	if c.closed.Load() {
		return 0, net.ErrClosed
	}
	n, err := c.Conn.Read(p)
	return n, c.explain(err)
}

func (c *labConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.explain(err)
}

func (c *labConn) Close() error {
	if !c.closed.Swap(true) {
		c.stream.abandon()
	}
	return nil
}

func (c *labConn) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case c.closed.Load():
		return net.ErrClosed
	case errors.Is(err, yamux.ErrTimeout):
		return os.ErrDeadlineExceeded
	}
	return c.lab.explain(context.Background(), err)
}

// serveDial joins a stream to a socket until either side closes.
func serveDial(s *stream, path string) {
	socket, err := net.Dial("unix", path)
	s.sendResult(err)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(socket, s.conn)
		_ = socket.Close()
	}()
	_, _ = io.Copy(s.conn, socket)
	_ = socket.Close()
}
