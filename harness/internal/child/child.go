// Package child runs a program that is spoken to on its standard input and output, and that must not
// outlive its parent.
package child

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// grace is how long a child has to clean up after its input has closed.
	grace = 5 * time.Second
	// KeeperGrace is that for a child of StartKeeper, which may have to give two children theirs.
	KeeperGrace = 3 * grace
)

// Process is a running child, and the connection to it.
type Process struct {
	*Group
	input, output *os.File
	grace         time.Duration
}

// Options say how to start a child. The caller still owns the files.
type Options struct {
	Dir string
	// Env adds to this process's environment.
	Env []string
	// Extra, if set, becomes descriptor 3.
	Extra *os.File
	// Terminal, if set, becomes standard input and output. What the Process reads is then written to descriptor 3.
	Terminal *os.File
	// Socket, if set, becomes SocketDescriptor.
	Socket *os.File
	// Attributes may put the child into new namespaces.
	Attributes *syscall.SysProcAttr

	cpus []int
}

// SocketDescriptor is where a child finds Options.Socket.
const SocketDescriptor = 4

// Start runs command.
func (o Options) Start(command []string, stderr io.Writer) (*Process, error) {
	return o.start(command, stderr, syscall.SIGKILL, grace)
}

// StartKeeper runs a command that has children of its own to stop. Killing it would orphan their children,
// so it outlives its parent, and must itself exit within KeeperGrace of the end of its input. Cpus is as for StartOn.
func StartKeeper(command []string, cpus []int, stderr io.Writer) (*Process, error) {
	return Options{cpus: cpus}.start(command, stderr, 0, KeeperGrace)
}

func (o Options) start(command []string, stderr io.Writer, orphaned syscall.Signal, grace time.Duration) (*Process, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.SysProcAttr = o.Dir, o.Attributes
	cmd.Env, cmd.Stderr, cmd.WaitDelay = append(os.Environ(), o.Env...), stderr, time.Second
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
	cmd.ExtraFiles = []*os.File{o.Extra, o.Socket}

	p := &Process{input: input, output: output, grace: grace}
	if p.Group, err = StartGroup(cmd, orphaned, func() (func(), error) { return func() {}, StartOn(cmd, o.cpus) }); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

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
