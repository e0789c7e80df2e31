package external

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/internal/vmlog"
)

// pageServer is the process that serves a clone's memory, if it has one.
type pageServer struct {
	process atomic.Pointer[child.Process]
	// failed ends, with the reason as its cause, if that process fails.
	failed context.Context
	fail   context.CancelCauseFunc
}

// StartPageServer runs command with two more arguments, a socket to listen at and the memory file. It returns the
// socket's path, relative to the VM's directory, once that listens.
//
// If the server fails, operations on the VM fail, but the VMM is left running: what it does then is under test.
func (p *Process) StartPageServer(ctx context.Context, command []string, memory string) (socket string, err error) {
	log, err := os.Create(filepath.Join(p.Dir, "page-server.log"))
	if err != nil {
		return "", err
	}
	p.logs = append(p.logs, log)
	// The name tells this socket from other VMs' in /proc/net/unix.
	socket = filepath.Join(ScratchDir, fmt.Sprintf("pages-%d.sock", rand.Uint64()))
	var said child.Tail
	output := io.MultiWriter(&said, vmlog.Capped(log))
	server, err := child.Options{Dir: p.dir.Name()}.Start(slices.Concat(command, []string{socket, memory}), output)
	if err != nil {
		return "", fmt.Errorf("starting the page server: %w", err)
	}
	p.pages.process.Store(server)
	go func() { _, _ = io.Copy(&said, server) }()
	go func() {
		// It may exit in good order once the VMM has.
		if <-server.Exited(); server.ExitCode() != 0 {
			p.pages.fail(fmt.Errorf("the page server exited (%s)%s", server.Ending(), said.Quote()))
		}
	}()
	for !p.listens(socket) {
		select {
		case <-ctx.Done():
			return "", fmt.Errorf("waiting for the page server's socket: %w", context.Cause(ctx))
		case <-time.After(2 * time.Millisecond):
		}
	}
	return socket, nil
}

// listens cannot simply connect, because a page server takes only one connection.
func (p *Process) listens(socket string) bool {
	if _, err := os.Stat(filepath.Join(p.Dir, socket)); err != nil {
		return false
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return true
	}
	sockets, err := proc.NetUNIX()
	return err != nil || !slices.ContainsFunc(sockets.Rows, func(row *procfs.NetUNIXLine) bool {
		const acceptsConnections = 1 << 16 // __SO_ACCEPTCON
		return row.Path == socket && row.Flags&acceptsConnections == 0
	})
}

func (s *pageServer) pid() int {
	if process := s.process.Load(); process != nil && s.failed.Err() == nil {
		return process.PID()
	}
	return 0
}

func (s *pageServer) stop() {
	if process := s.process.Swap(nil); process != nil {
		process.Kill()
		process.Close()
	}
}

// CheckUserfaultfd says why a VMM could not get a userfaultfd for the kernel's faults. VMMs prefer /dev/userfaultfd,
// and fallsBack says that this one tries the system call when it may not open that.
func CheckUserfaultfd(fallsBack bool) error {
	device, err := os.OpenFile("/dev/userfaultfd", os.O_RDWR, 0)
	if err == nil {
		return device.Close()
	}
	if fallsBack || errors.Is(err, os.ErrNotExist) {
		fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC, 0, 0)
		if errno == 0 {
			return unix.Close(int(fd))
		}
		err = fmt.Errorf("%w, and userfaultfd(2): %w", err, errno)
	}
	return fmt.Errorf("it needs userfaultfd (%w); run `sudo setfacl -m u:$USER:rw /dev/userfaultfd`, "+
		"or without that device `sudo sysctl vm.unprivileged_userfaultfd=1`", err)
}
