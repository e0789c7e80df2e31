package vmcmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// order asks for a snapshot on a control socket. The answer is a JSON string: the error, or nothing.
type order struct {
	Dir        string
	Unprepared bool
}

// controlPatience bounds the wait for a message that is already due.
const controlPatience = 5 * time.Second

// listen makes a socket that only this user can use, in place of one that a killed command left.
func listen(ctx context.Context, path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		if err == nil {
			conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			os.Remove(path)
		}
	}
	private := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) })
		return errors.Join(controlErr, err)
	}}
	listener, err := private.Listen(ctx, "unix", path)
	if err != nil {
		return nil, fmt.Errorf("--control needs an unused path of under 108 bytes in a writable folder: %w", err)
	}
	return listener, nil
}

// serveControl takes orders one at a time. The function that it returns waits for the one in progress.
func serveControl(listener net.Listener, obey func(order) error) (stop func()) {
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			var o order
			_ = conn.SetReadDeadline(time.Now().Add(controlPatience))
			if json.NewDecoder(io.LimitReader(conn, 1<<16)).Decode(&o) == nil && filepath.IsAbs(o.Dir) {
				_ = json.NewEncoder(conn).Encode(text(obey(o))) // The snapshot stands even if its client has gone.
			}
			conn.Close()
		}
	})
	return func() {
		listener.Close()
		serving.Wait()
	}
}

// place sends an order and waits for its result.
func (o order) place(ctx context.Context, socket string) (err error) {
	if o.Dir, err = filepath.Abs(o.Dir); err != nil {
		return err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return fmt.Errorf("%w; start `clonecheck vm boot --control %s` first", err, socket)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var answer string
	if err = json.NewEncoder(conn).Encode(o); err == nil {
		err = json.NewDecoder(io.LimitReader(conn, 1<<20)).Decode(&answer)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("no answer on %s within --timeout; the snapshot may still appear", socket)
	case err != nil:
		return fmt.Errorf("the VM at %s ended without an answer: %w", socket, err)
	case answer != "":
		return failure{errors.New(answer)}
	}
	return nil
}
