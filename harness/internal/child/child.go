// Package child runs a program that is spoken to on its standard input and output, and that must not
// outlive its parent.
package child

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// grace is how long a child has to clean up after its input has closed.
	grace = 5 * time.Second
	// KeeperGrace is that for a child of StartKeeper, which may have to give two children theirs.
	KeeperGrace = 3 * grace
)

// Process is a running child, and the connection to it. It leads a process group of its own.
type Process struct {
	cmd           *exec.Cmd
	input, output *os.File
	exited        chan struct{}
	grace         time.Duration
}

// Start runs command with more environment variables.
func Start(command, env []string, stderr io.Writer) (*Process, error) {
	return Options{Env: env}.Start(command, stderr)
}

// Options are the rarer ways to start a child. The caller still owns the files.
type Options struct {
	Dir string
	// Env adds to this process's environment.
	Env []string
	// Extra, if set, becomes descriptor 3.
	Extra *os.File
	// Terminal, if set, becomes standard input and output. What the Process reads is then written to descriptor 3.
	Terminal *os.File
}

// Start runs command.
func (o Options) Start(command []string, stderr io.Writer) (*Process, error) {
	return o.start(command, stderr, syscall.SIGKILL, grace)
}

// StartKeeper runs a command that has children of its own to stop. Killing it would orphan their children,
// so it outlives its parent, and must itself exit within KeeperGrace of the end of its input.
func StartKeeper(command []string, stderr io.Writer) (*Process, error) {
	return Options{}.start(command, stderr, 0, KeeperGrace)
}

func (o Options) start(command []string, stderr io.Writer, orphaned syscall.Signal, grace time.Duration) (*Process, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = o.Dir
	cmd.Env, cmd.Stderr, cmd.WaitDelay = append(os.Environ(), o.Env...), stderr, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: orphaned}
	theirInput, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirInput.Close()
	output, theirOutput, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, input.Close())
	}
	defer theirOutput.Close()
	cmd.Stdin, cmd.Stdout = theirInput, theirOutput
	if o.Terminal != nil {
		cmd.Stdin, cmd.Stdout, o.Extra = o.Terminal, o.Terminal, theirOutput
	}
	if o.Extra != nil {
		cmd.ExtraFiles = []*os.File{o.Extra}
	}

	p := &Process{cmd: cmd, input: input, output: output, exited: make(chan struct{}), grace: grace}
	started := make(chan error)
	go func() {
		// Pdeathsig fires when the thread that forked ends, so that thread stays until the child is gone.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err != nil {
			return
		}
		// Until the child is reaped its ID cannot be reused, so the group that is killed is surely its own.
		for errors.Is(unix.Waitid(unix.P_PID, p.PID(), new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
			continue
		}
		_ = unix.Kill(-p.PID(), unix.SIGKILL)
		_ = cmd.Wait()
		close(p.exited)
	}()
	if err := <-started; err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// PID returns the child's process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

func (p *Process) Read(b []byte) (int, error)  { return p.output.Read(b) }
func (p *Process) Write(b []byte) (int, error) { return p.input.Write(b) }

// Close ends the connection, which asks the child to exit.
func (p *Process) Close() error {
	p.input.Close()
	p.output.Close()
	return nil
}

// Stop returns once the child and its process group are gone, killing them if they take too long.
func (p *Process) Stop() {
	p.input.Close()
	select {
	case <-p.exited:
	case <-time.After(p.grace):
		p.Kill()
	}
	p.Close()
}

// Kill returns once the child and its process group are gone. What they wrote can still be read.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// Exited is closed once the child is gone.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Ending says how a stopped child ended.
func (p *Process) Ending() string { return p.cmd.ProcessState.String() }

// Tail keeps the start and the end of what is written to it: a crash's cause comes first, and a flood's
// last words last.
type Tail struct {
	mu         sync.Mutex
	head, tail []byte
}

const kept = 32 << 10

func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	room := min(kept-len(t.head), len(p))
	t.head, t.tail = append(t.head, p[:room]...), append(t.tail, p[room:]...)
	t.tail = t.tail[max(0, len(t.tail)-kept):]
	return len(p), nil
}

// Bytes returns what was kept.
func (t *Tail) Bytes() []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return append(append([]byte(nil), t.head...), t.tail...)
}

// Quote returns the start of the text as the end of a sentence, or nothing.
func (t *Tail) Quote() string {
	text := t.Bytes()
	if len(text) == 0 {
		return ""
	}
	return "; it said: " + strings.Join(strings.Fields(string(text[:min(len(text), 400)])), " ")
}
