// Package cgroup holds processes still with the cgroup v2 freezer.
package cgroup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/process"
)

// DefaultName is the workload's cgroup, below the root of the hierarchy.
const DefaultName = "workload"

// Group is a cgroup.
type Group struct {
	// name is the path from the root of the hierarchy, which is mounted at mount. It starts with a slash.
	mount, name string
}

// Open returns the named cgroup, which need not exist yet.
func Open(name string) (Group, error) {
	mount, err := mountHierarchy()
	return Group{mount, path.Join("/", name)}, err
}

// Start starts a command inside the group, so that it never runs outside. It creates the group if need be.
func (g Group) Start(cmd *exec.Cmd) error {
	if err := os.MkdirAll(g.file(""), 0o755); err != nil {
		return err
	}
	dir, err := os.Open(g.file(""))
	if err != nil {
		return err
	}
	defer dir.Close()
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
	return cmd.Start()
}

// Freeze returns once every task of the group has stopped, which the kernel does asynchronously. It fails
// if the group holds no process: the real workload would then run in a clone before its repair.
func (g Group) Freeze(ctx context.Context) error {
	if g.holdsCaller() {
		return g.unfit("holds the agent itself")
	}
	events, err := unix.Open(g.file("cgroup.events"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return g.unfit("does not exist")
	}
	if err != nil {
		return fmt.Errorf("opening %s: %w", g.file("cgroup.events"), err)
	}
	defer unix.Close(events)
	return freeze(ctx, func(ctx context.Context) ([]Group, error) { return g.tryFreeze(ctx, events) }, g.Thaw)
}

// tryFreeze returns the group if it still runs when the context ends.
func (g Group) tryFreeze(ctx context.Context, events int) (running []Group, err error) {
	if err := g.write("cgroup.freeze", "1"); err != nil {
		return nil, err
	}
	text := make([]byte, 256)
	for {
		n, err := unix.Pread(events, text, 0)
		switch {
		case err != nil:
			return nil, err
		case !bytes.Contains(text[:n], []byte("populated 1")):
			return nil, g.unfit("holds no process")
		case isFrozen(text[:n]):
			return nil, nil
		case ctx.Err() != nil:
			return []Group{g}, nil //nolint:nilerr // The caller tries again, or gives the cause.
		}
		const recheckMS = 50
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLPRI}}, recheckMS)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}

func (g Group) unfit(reason string) error {
	return fmt.Errorf("the workload's cgroup %q %s: leave out clonecheck.cgroup, or set it "+
		"to the path that /proc/PID/cgroup shows for the workload", cmp.Or(g.name[1:], "/"), reason)
}

// holdsCaller says whether a freeze would stop this process too.
func (g Group) holdsCaller() bool {
	return g.name == "/" || strings.HasPrefix(process.Cgroup(os.Getpid())+"/", g.name+"/")
}

// Thaw lets the group run. A group that has no freezer holds nothing.
func (g Group) Thaw() error {
	if err := g.write("cgroup.freeze", "0"); !isGone(err) {
		return err
	}
	return nil
}

// Kill returns once every process in and below the group has ended. A frozen one ends without running again.
func (g Group) Kill(ctx context.Context) error {
	for {
		found, err := g.killAll()
		if err != nil || !found {
			return err
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("the processes of the cgroup %q did not end: %w", g.name, context.Cause(ctx))
		}
	}
}

func (g Group) killAll() (found bool, err error) {
	pids, err := g.processes()
	if err != nil {
		return false, err
	}
	for _, pid := range pids {
		_ = unix.Kill(pid, unix.SIGKILL) // It may have ended.
	}
	children, err := g.children()
	for _, child := range children {
		below, childErr := child.killAll()
		found, err = found || below, errors.Join(err, childErr)
	}
	return found || len(pids) > 0, err
}

// Frozen says whether the kernel holds every task of the group.
func (g Group) Frozen() (bool, error) {
	text, err := os.ReadFile(g.file("cgroup.events"))
	return isFrozen(text), err
}

func isFrozen(events []byte) bool { return bytes.Contains(events, []byte("frozen 1")) }

func (g Group) file(name string) string { return path.Join(g.mount, g.name, name) }

func (g Group) child(name string) Group { return Group{g.mount, path.Join(g.name, name)} }

func (g Group) children() (groups []Group, err error) {
	entries, err := os.ReadDir(g.file(""))
	for _, entry := range entries {
		if entry.IsDir() {
			groups = append(groups, g.child(entry.Name()))
		}
	}
	return groups, err
}

// processes lists the group's own. Those of a threaded cgroup belong to one above it.
func (g Group) processes() (pids []int, err error) {
	text, err := os.ReadFile(g.file("cgroup.procs"))
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil, nil
	}
	for word := range strings.FieldsSeq(string(text)) {
		// A process of a PID namespace above ours shows as 0.
		if pid, _ := strconv.Atoi(word); pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

func (g Group) write(name, value string) error {
	file, err := os.OpenFile(g.file(name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
