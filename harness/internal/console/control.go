package console

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/creachadair/jrpc2"
	"github.com/creachadair/jrpc2/channel"
	"github.com/creachadair/jrpc2/handler"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
)

// Order asks for a snapshot.
type Order struct {
	Dir        string
	Unprepared bool
}

// snapshotMethod is the one call of a control socket.
const snapshotMethod worker.Method[Order, worker.None] = "snapshot"

const hangUpPatience = 5 * time.Second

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

// serveControl takes orders. The function that it returns waits until each order so far has its answer.
func serveControl(listener net.Listener, obey func(Order) error) (stop func()) {
	methods := handler.Map{}
	snapshotMethod.Handle(methods, func(_ context.Context, o Order) (worker.None, error) {
		// The snapshot stands even if its client has gone.
		return worker.None{}, exit.Failed.Wrap(obey(o))
	})
	closing, closeAll := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() {
				// A client hangs up once it has its answer. The deadline ends one that does not.
				defer context.AfterFunc(closing, func() { _ = conn.SetDeadline(time.Now().Add(hangUpPatience)) })()
				_ = jrpc2.NewServer(methods, nil).Start(channel.Line(conn, conn)).Wait()
			})
		}
	})
	return func() {
		listener.Close()
		closeAll()
		serving.Wait()
	}
}

// Place sends the order to the control socket of a running VM, and waits for its result.
func (o Order) Place(ctx context.Context, socket string, timeout time.Duration) (err error) {
	if o.Dir, err = filepath.Abs(o.Dir); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout,
		exit.Failed.Wrap(fmt.Errorf("no answer on %s within --timeout %v; the snapshot may still appear", socket, timeout)))
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return fmt.Errorf("%w; start `clonecheck vm boot --control %s` first", err, socket)
	}
	client := jrpc2.NewClient(channel.Line(conn, conn), nil)
	defer client.Close()
	_, err = snapshotMethod.Call(ctx, client, o)
	if errors.Is(err, worker.ErrEnded) {
		return fmt.Errorf("the VM at %s ended without an answer: %w", socket, err)
	}
	return err
}
