package client

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/cgroup"
	"github.com/clonecheck/clonecheck/guestagent/internal/process"
	"github.com/clonecheck/clonecheck/guestagent/internal/systemd"
	"github.com/clonecheck/clonecheck/internal/proctree"
)

// respawnTime is how long a supervisor gets to replace a client. BusyBox's init and runit take up to a second.
const respawnTime = 2 * time.Second

// home is where a daemon runs.
type home struct {
	cgroup string
	// service is the service of systemd whose main process it is, if any.
	service string
}

// Homes has the home of each process ID.
type Homes map[int]home

// FindHomes asks systemd, so it must come before the freeze.
func FindHomes(ctx context.Context, daemons []*Daemon) (Homes, error) {
	homes := Homes{}
	for _, d := range daemons {
		service, err := systemd.ServiceLedBy(ctx, d.pid)
		if err != nil {
			return nil, fmt.Errorf("finding the service of %s: %w", d, err)
		}
		homes[d.pid] = home{process.Cgroup(d.pid), service}
	}
	return homes, nil
}

// start is how a daemon was started.
type start struct {
	path, dir   string
	environment []string
}

// byName prefers a link to the program that has the command's name. The kernel names a process after that, and pkill
// would not find a udhcpc that was started as /bin/busybox.
func byName(program, command string) string {
	own, _ := os.Stat(program)
	for _, dir := range []string{filepath.Dir(command), "/sbin", "/usr/sbin", "/bin", "/usr/bin"} {
		link := filepath.Join(dir, filepath.Base(command))
		if other, err := os.Stat(link); err == nil && filepath.IsAbs(link) && os.SameFile(own, other) {
			return link
		}
	}
	return program
}

// Pause stops the daemon, and kills the scripts that it runs, which hold the source's lease.
func (d *Daemon) Pause() {
	_ = unix.Kill(d.pid, unix.SIGSTOP) // It may have ended.
	if d.IsManager() {
		return
	}
	scripts, _ := proctree.Descendants(d.pid, nil)
	for _, pid := range scripts {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
}

// Kill ends a daemon that has been instructed. One that has nothing left to do stays stopped if a supervisor might replace it.
func (d *Daemon) Kill(ctx context.Context) error {
	switch {
	case !d.instructed:
		return nil
	case systemd.IsOwnDaemon(d.home.service):
		// The systemd.Manager kills and starts it.
		d.next = &start{}
		return nil
	case process.HasEnded(d.pid):
		// It was part of a workload, which starts it again.
		return nil
	case d.arguments() == nil && (d.foreground || d.home.service != ""):
		return nil
	case d.arguments() != nil:
		environment, _ := os.ReadFile(process.File(d.pid, "environ"))
		path, _ := os.Readlink(process.File(d.pid, "exe"))
		dir, _ := os.Readlink(process.File(d.pid, "cwd"))
		if _, err := os.Stat(dir); err != nil {
			dir = "/"
		}
		// An upgrade may have replaced the program.
		path = byName(strings.TrimSuffix(path, " (deleted)"), d.original[0])
		d.next = &start{path, dir, strings.FieldsFunc(string(environment), func(r rune) bool { return r == 0 })}
	}
	_ = unix.Kill(d.pid, unix.SIGKILL) // It may have ended.
	if err := process.Await(ctx, func() bool { return process.HasEnded(d.pid) }); err != nil {
		return fmt.Errorf("%s did not end: %w", d, err)
	}
	return nil
}

// Restarts says whether a daemon that has been killed is to run again.
func (d *Daemon) Restarts() bool { return d.next != nil }

// Start follows the thaw. It does not wait for a lease.
func (d *Daemon) Start(ctx context.Context) error {
	switch {
	case d.next == nil, systemd.IsOwnDaemon(d.home.service):
		return nil
	case d.home.service != "":
		return systemd.Restart(ctx, d.home.service)
	case d.foreground && d.awaitReplacement(ctx):
		return nil
	}
	group, err := cgroup.Open(d.home.cgroup)
	if err != nil {
		return err
	}
	cmd := &exec.Cmd{Path: d.next.path, Args: d.arguments(), Dir: d.next.dir, Env: d.next.environment, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if err := group.Start(cmd); err != nil {
		return fmt.Errorf("starting %s again: %w", d, err)
	}
	// The agent's supervisor reaps it.
	return cmd.Process.Release()
}

func (d *Daemon) awaitReplacement(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, respawnTime)
	defer cancel()
	return process.Await(ctx, func() bool {
		daemons, _ := Find(nil)
		return slices.ContainsFunc(daemons, func(other *Daemon) bool { return slices.Equal(other.original, d.original) })
	}) == nil
}
