package external

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/internal/vmlog"
)

const (
	// maxAnswerBytes limits what a VMM says at a time.
	maxAnswerBytes = 1 << 20
	vmmLogFile     = "vmm.log"
)

// leftovers are the files that a killed VMM cannot remove.
var leftovers = []string{DiskFile, ReadOnlyDiskFile, ControlSocket, ControlSocket + ".lock", adapter.VsockSocket, adapter.AgentSerialSocket, adapter.ProbeSerialSocket}

// Process is a VMM's process.
type Process struct {
	// Dir is a short path to its VM's directory, which is its working directory. The real path may be too long
	// for the address of a socket. Dir is valid only in this process, and until the VMM is stopped.
	Dir string

	dir        *os.File
	child      *child.Process
	stderr     child.Tail
	transcript io.Writer
	logs       []*os.File
	prompt     prompt
	relays     []*relay
	pages      pageServer
	// leftovers are those of VMM.Wrap.
	leftovers []string
	link      link
	// drained is closed once the whole console is in its file.
	drained chan struct{}
	once    sync.Once
}

// start runs the VMM.
func (v VMM) start(dir string, command []string, launch Launch) (_ *Process, err error) {
	p := &Process{drained: make(chan struct{})}
	p.pages.failed, p.pages.fail = context.WithCancelCause(context.Background())
	if p.dir, err = os.Open(dir); err != nil {
		return nil, err
	}
	p.Dir = fmt.Sprintf("/proc/self/fd/%d", p.dir.Fd())
	defer func() {
		if err != nil {
			p.release()
		}
	}()
	var console, log io.Writer
	for name, writer := range map[string]*io.Writer{adapter.ConsoleFile: &console, vmmLogFile: &log, adapter.TranscriptFile: &p.transcript} {
		file, err := os.Create(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		p.logs, *writer = append(p.logs, file), vmlog.Capped(file)
	}
	scratch := filepath.Join(dir, ScratchDir)
	if err := os.Mkdir(scratch, 0o700); err != nil {
		return nil, err
	}
	if launch.Restore != nil && v.Stage != nil {
		if err := v.Stage(scratch, *launch.Restore); err != nil {
			return nil, err
		}
	}
	if v.Wrap != nil {
		if command, p.leftovers, err = v.Wrap(dir, command); err != nil {
			return nil, err
		}
	}
	if v.DialsSerial {
		for _, socket := range []string{adapter.AgentSerialSocket, adapter.ProbeSerialSocket} {
			relay, err := newRelay(p.Dir, socket)
			if err != nil {
				return nil, err
			}
			p.relays = append(p.relays, relay)
		}
	}
	options := child.Options{Dir: dir, Env: v.Env}
	if v.Prompted {
		if options.Terminal, err = p.prompt.open(); err != nil {
			return nil, err
		}
		defer options.Terminal.Close()
	}
	command, err = p.link.open(v, launch, command, &options)
	defer options.Socket.Close()
	if err != nil {
		return nil, err
	}
	if p.child, err = options.Start(command, io.MultiWriter(&p.stderr, log, &p.prompt)); err != nil {
		return nil, p.link.explain(err)
	}
	go func() {
		defer close(p.drained)
		_, _ = io.Copy(console, p.child)
	}()
	return p, nil
}

// startRelays must follow a load, which may drop the input that a serial port has taken.
func (p *Process) startRelays() {
	for _, relay := range p.relays {
		relay.start()
	}
}

// typeOnConsole is for a VMM that claims adapter.ConsoleInput, whose first serial port reads standard input.
func (p *Process) typeOnConsole(text []byte) error {
	_, err := p.child.Write(text)
	return err
}

// Dial connects to the ControlSocket, waiting for it to appear.
func (p *Process) Dial(ctx context.Context, network string) (net.Conn, error) {
	for {
		conn, err := p.dialOnce(ctx, network)
		if err == nil {
			return conn, nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for the VMM's control socket: %w", context.Cause(ctx))
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func (p *Process) dialOnce(ctx context.Context, network string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, filepath.Join(p.Dir, ControlSocket))
}

// Said quotes the start of the VMM's log, to follow an error.
func (p *Process) Said() string { return strings.TrimSpace(p.stderr.Quote()) }

var errExited = errors.New("the VMM exited")

// watch returns a context that also ends when the process does, or its page server fails.
func (p *Process) watch(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-p.child.Exited():
			cancel(errExited)
		case <-p.pages.failed.Done():
			cancel(context.Cause(p.pages.failed))
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

// ending says how the process ended, or is empty if it still runs after timeout.
func (p *Process) ending(timeout time.Duration) string {
	select {
	case <-p.child.Exited():
	case <-time.After(timeout):
	}
	select {
	case <-p.child.Exited():
		return fmt.Sprintf("%v (%s)%s", errExited, p.child.Ending(), p.Said())
	default:
		return ""
	}
}

// stop leaves nothing but the logs. It may be repeated.
func (p *Process) stop() {
	p.once.Do(func() {
		p.child.Kill()
		p.pages.stop()
		select {
		case <-p.drained:
		case <-time.After(time.Second): // A process that left the group still holds the pipe.
		}
		p.child.Close()
		<-p.drained
		for _, name := range slices.Concat(leftovers, p.leftovers) {
			os.RemoveAll(filepath.Join(p.Dir, name))
		}
		p.release()
	})
}

func (p *Process) release() {
	for _, relay := range p.relays {
		relay.close()
	}
	os.RemoveAll(filepath.Join(p.Dir, ScratchDir))
	p.link.close()
	p.prompt.close()
	p.dir.Close()
	for _, file := range p.logs {
		file.Close()
	}
}
