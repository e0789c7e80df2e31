// Package cgroup holds a workload still with the cgroup v2 freezer.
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
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// DefaultName is the workload's cgroup, below the root of the hierarchy.
const DefaultName = "workload"

// mountPoint is a mount of our own, because init systems differ in what they put at /sys/fs/cgroup. Every
// cgroup2 mount shows the same hierarchy.
const mountPoint = "/run/clonecheck/cgroup"

// Group is a cgroup's directory.
type Group string

// Open returns the named cgroup, which need not exist yet.
func Open(name string) (Group, error) {
	if err := os.MkdirAll(mountPoint, 0o755); err != nil {
		return "", err
	}
	if _, err := os.Stat(filepath.Join(mountPoint, "cgroup.procs")); err != nil {
		if err := unix.Mount("cgroup2", mountPoint, "cgroup2", 0, ""); err != nil {
			return "", fmt.Errorf("mounting cgroup2 (the kernel needs CONFIG_CGROUPS): %w", err)
		}
	}
	return Group(filepath.Join(mountPoint, name)), nil
}

// Start starts a command inside the group, so that it never runs outside. It creates the group if need be.
func (g Group) Start(cmd *exec.Cmd) error {
	if err := os.MkdirAll(string(g), 0o755); err != nil {
		return err
	}
	dir, err := os.Open(string(g))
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
	if err := os.WriteFile(g.file("cgroup.freeze"), []byte("1"), 0); err != nil {
		return err
	}
	text := make([]byte, 256)
	for ctx.Err() == nil {
		n, err := unix.Pread(events, text, 0)
		switch {
		case err != nil:
			return err
		case !bytes.Contains(text[:n], []byte("populated 1")):
			return g.unfit("holds no process")
		case isFrozen(text[:n]):
			return nil
		}
		const recheckMS = 50
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLPRI}}, recheckMS)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return fmt.Errorf("the workload did not freeze: %w", context.Cause(ctx))
}

// path is the group's path from the root of the hierarchy, which is "" for the root itself.
func (g Group) path() string { return strings.TrimPrefix(string(g), mountPoint) }

func (g Group) unfit(reason string) error {
	return fmt.Errorf("the workload's cgroup %q %s: give the agent a command to start, or set clonecheck.cgroup "+
		"to the path that /proc/PID/cgroup shows for the workload", cmp.Or(strings.TrimPrefix(g.path(), "/"), "/"), reason)
}

// holdsCaller says whether a freeze would stop this process too.
func (g Group) holdsCaller() bool {
	text, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(text)) {
		if own, ok := strings.CutPrefix(strings.TrimSuffix(line, "\n"), "0::"); ok {
			return strings.HasPrefix(own+"/", g.path()+"/")
		}
	}
	return false
}

// Thaw lets the group run. A group that has no freezer holds nothing.
func (g Group) Thaw() error {
	freezer, err := os.OpenFile(g.file("cgroup.freeze"), os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	_, err = freezer.WriteString("0")
	return errors.Join(err, freezer.Close())
}

// Frozen says whether the kernel holds every task of the group.
func (g Group) Frozen() (bool, error) {
	text, err := os.ReadFile(g.file("cgroup.events"))
	return isFrozen(text), err
}

func isFrozen(events []byte) bool { return bytes.Contains(events, []byte("frozen 1")) }

func (g Group) file(name string) string { return filepath.Join(string(g), name) }
