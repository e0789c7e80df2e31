package board

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// socketDir is a directory of Unix sockets.
type socketDir struct {
	path      string
	dir       *os.File
	listeners []*net.UnixListener
}

func openSocketDir(path string) (*socketDir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("socket directory: %w", err)
	}
	dir, err := os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, fmt.Errorf("socket directory: %w", err)
	}
	return &socketDir{path: path, dir: dir}, nil
}

// address names a socket, through the directory's descriptor if its path does not fit a socket address.
func (s *socketDir) address(name string) *net.UnixAddr {
	path := filepath.Join(s.path, name)
	if len(path) >= len(unix.RawSockaddrUnix{}.Path) {
		path = fmt.Sprintf("/proc/self/fd/%d/%s", s.dir.Fd(), name)
	}
	return &net.UnixAddr{Net: "unix", Name: path}
}

// stopListening also removes the sockets, for which the directory must still be open.
func (s *socketDir) stopListening() error {
	var errs []error
	for _, listener := range s.listeners {
		errs = append(errs, listener.Close())
	}
	return errors.Join(errs...)
}

func (s *socketDir) close() { _ = s.dir.Close() }

// listen passes each connection to a socket to serve, one at a time, until the board is closed.
func (b *Board) listen(name string, serve func(*net.UnixConn)) error {
	path := filepath.Join(b.sockets.path, name)
	listener, err := net.ListenUnix("unix", b.sockets.address(name))
	if errors.Is(err, unix.EADDRINUSE) {
		return fmt.Errorf("%s exists: give each VM a directory of its own, or remove it if its VM has gone", path)
	}
	if err != nil {
		return fmt.Errorf("listen on %s: %w", path, err)
	}
	b.sockets.listeners = append(b.sockets.listeners, listener)
	b.workers.Go(func() {
		for b.lifetime.Err() == nil {
			switch conn, err := listener.AcceptUnix(); {
			case err == nil:
				serve(conn)
			case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE):
				// The client stays in the backlog until a descriptor is free.
				time.Sleep(20 * time.Millisecond)
			case !errors.Is(err, net.ErrClosed):
				b.fail(fmt.Errorf("accept on %s: %w", path, err))
				return
			}
		}
	})
	return nil
}

func (b *Board) closeWithBoard(conn net.Conn) (closeNow func()) {
	stop := context.AfterFunc(b.lifetime, func() { _ = conn.Close() })
	return func() {
		stop()
		_ = conn.Close()
	}
}
