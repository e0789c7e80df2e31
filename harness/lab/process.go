package lab

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// processes are the commands that init runs. Init inherits every orphan, so one loop waits for all
// children and nothing else may.
type processes struct {
	mu      sync.Mutex
	running map[int]*process
	// kept is the command with Keep whose caller has gone.
	kept *process
}

type process struct {
	pid                   int
	stdin, stdout, stderr *os.File // our ends of the pipes
	exit                  chan int
	keep                  bool
}

func newProcesses() *processes {
	p := &processes{running: map[int]*process{}}
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, unix.SIGCHLD)
	go func() {
		for range deaths {
			p.reap()
		}
	}()
	return p
}

func (p *processes) reap() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if err != nil || pid == 0 {
			return
		}
		child := p.running[pid]
		if child == nil {
			continue
		}
		delete(p.running, pid)
		if status.Signaled() {
			child.exit <- 128 + int(status.Signal())
		} else {
			child.exit <- status.ExitStatus()
		}
	}
}

func (p *processes) start(req request) (*process, error) {
	if req.Keep {
		if child := p.swapKept(nil); child != nil {
			return child, errors.Join(child.stdout.SetReadDeadline(time.Time{}), child.stderr.SetReadDeadline(time.Time{}))
		}
	}
	dir := cmp.Or(req.Dir, "/")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	inR, inW, inErr := os.Pipe()
	outR, outW, outErr := os.Pipe()
	errR, errW, errErr := os.Pipe()
	defer closeAll(inR, outW, errW)
	child := &process{stdin: inW, stdout: outR, stderr: errR, exit: make(chan int, 1), keep: req.Keep}

	cmd := exec.Command(req.Path, req.Args...)
	cmd.Dir = dir
	cmd.Env = slices.Concat(os.Environ(), []string{"PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", "HOME=/root"}, req.Env)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = inR, outW, errW
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}

	// The lock keeps the reaper from meeting a child that is not yet listed.
	p.mu.Lock()
	defer p.mu.Unlock()
	err := errors.Join(inErr, outErr, errErr)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		closeAll(inW, outR, errR)
		return nil, err
	}
	child.pid = cmd.Process.Pid
	p.running[child.pid] = child
	_ = cmd.Process.Release()
	return child, nil
}

func (p *processes) swapKept(child *process) (was *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	was, p.kept = p.kept, child
	return was
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

// signal lets a command end its own children on SIGTERM; SIGKILL goes to its whole group.
func (p *processes) signal(child *process, sig syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running[child.pid] != child {
		return
	}
	if sig == unix.SIGKILL {
		_ = unix.Kill(-child.pid, sig)
	}
	_ = unix.Kill(child.pid, sig)
}

func (p *processes) serveRun(s *stream, req request) {
	child, err := p.start(req)
	if err != nil {
		s.sendResult(err)
		return
	}
	if !req.HasStdin {
		closeAll(child.stdin)
	}
	_ = s.sendJSON(frameResult, result{Value: child.pid})

	left := make(chan struct{})
	go func() {
		for {
			kind, payload, err := s.receive()
			if err != nil && child.keep {
				close(left)
				return
			}
			if err != nil || kind != frameSignal || len(payload) != 1 {
				// The caller has gone, and nobody else could stop the command.
				p.signal(child, unix.SIGKILL)
				return
			}
			p.signal(child, syscall.Signal(payload[0]))
		}
	}()
	var forwarding sync.WaitGroup
	forwarding.Go(func() { forward(frameWriter{s, frameStdout}, child.stdout) })
	forwarding.Go(func() { forward(frameWriter{s, frameStderr}, child.stderr) })

	var code int
	select {
	case code = <-child.exit:
		defer closeAll(child.stdin, child.stdout, child.stderr)
	case <-left:
		defer p.swapKept(child)
	}
	// A process that the command left behind may hold the pipes open for ever.
	_ = child.stdout.SetReadDeadline(time.Now())
	_ = child.stderr.SetReadDeadline(time.Now())
	forwarding.Wait()
	_ = s.sendJSON(frameResult, result{Value: code})
}

// forward copies a pipe until it ends or its deadline passes, and then what is still in it.
func forward(w io.Writer, pipe *os.File) {
	if _, err := io.Copy(w, pipe); !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	_ = pipe.SetReadDeadline(time.Time{})
	if left, err := unix.IoctlGetInt(int(pipe.Fd()), unix.TIOCINQ); err == nil {
		_, _ = io.CopyN(w, pipe, int64(left))
	}
}

type frameWriter struct {
	stream *stream
	kind   frameKind
}

func (w frameWriter) Write(p []byte) (int, error) {
	if err := w.stream.send(w.kind, p); err != nil {
		return 0, fmt.Errorf("send output: %w", err)
	}
	return len(p), nil
}

func (p *processes) serveStdin(s *stream, pid int) {
	p.mu.Lock()
	child := p.running[pid]
	p.mu.Unlock()
	if child != nil {
		if _, _ = io.Copy(child.stdin, s.conn); !child.keep {
			closeAll(child.stdin)
		}
	}
}
