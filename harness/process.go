package harness

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/observer"
)

// targetProcess is a running adapter.
type targetProcess struct {
	client  *adapter.Client
	pid     int
	tempDir string
	startup time.Duration
	stderr  *child.Tail
	// process is nil for an adapter that the user started.
	process *child.Process
	// observer is set if that process is an observer, whose child is the adapter.
	observer *observer.Client
	stop     func()
}

// startTarget starts the adapter. If observed is set, command is that of its observer.
func startTarget(ctx context.Context, command []string, dir string, observed bool) (*targetProcess, error) {
	if socket, attach := strings.CutPrefix(command[0], "unix:"); attach {
		return attachTarget(ctx, socket)
	}
	t := &targetProcess{tempDir: filepath.Join(dir, "tmp"), stderr: &child.Tail{}}
	if err := errors.Join(os.RemoveAll(t.tempDir), os.Mkdir(t.tempDir, 0o700)); err != nil {
		return nil, err
	}
	options, release := child.Options{Env: []string{"TMPDIR=" + t.tempDir}}, func() {}
	if observed {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return nil, fmt.Errorf("connecting to the observer: %w", err)
		}
		t.observer, options.Extra = observer.NewClient(os.NewFile(uintptr(pair[0]), "observer")), os.NewFile(uintptr(pair[1]), "observer")
		defer options.Extra.Close()
		release = t.observer.Close
	}
	orphans.Lock()
	defer orphans.Unlock()
	var err error
	if t.process, err = options.Start(command, t.stderr); err != nil {
		release()
		return nil, fmt.Errorf("starting the adapter: %w", err)
	}
	t.pid, t.client = t.process.PID(), adapter.NewClient(t.process)
	orphans.adapter = t.pid
	t.stop = sync.OnceFunc(func() {
		release()
		t.process.Stop()
		killOrphans()
		t.client.Close()
	})
	return t, nil
}

func attachTarget(ctx context.Context, socket string) (*targetProcess, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, fmt.Errorf("attaching to the adapter (start it first): %w", err)
	}
	raw, err := conn.(*net.UnixConn).SyscallConn()
	var peer *unix.Ucred
	if err == nil {
		var credErr error
		err = raw.Control(func(fd uintptr) { peer, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
		err = errors.Join(err, credErr)
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("finding the adapter's process: %w", err)
	}
	t := &targetProcess{client: adapter.NewClient(conn), pid: int(peer.Pid), stderr: &child.Tail{}}
	t.stop = func() { t.client.Close() }
	return t, nil
}

// lastWords says how a stopped adapter ended, as the end of a sentence.
func (t *targetProcess) lastWords() string {
	if t.process == nil {
		return ""
	}
	return fmt.Sprintf(" (%s)%s", t.process.Ending(), t.stderr.Quote())
}
