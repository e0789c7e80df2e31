// Package cgroup holds a workload still with the cgroup v2 freezer.
package cgroup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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

// Open creates the named cgroup if it does not exist.
func Open(name string) (Group, error) {
	if err := os.MkdirAll(mountPoint, 0o755); err != nil {
		return "", err
	}
	if _, err := os.Stat(filepath.Join(mountPoint, "cgroup.procs")); err != nil {
		if err := unix.Mount("cgroup2", mountPoint, "cgroup2", 0, ""); err != nil {
			return "", fmt.Errorf("mounting cgroup2 (the kernel needs CONFIG_CGROUPS): %w", err)
		}
	}
	dir := filepath.Join(mountPoint, name)
	return Group(dir), os.MkdirAll(dir, 0o755)
}

// Start starts a command inside the group, so that it never runs outside.
func (g Group) Start(cmd *exec.Cmd) error {
	dir, err := os.Open(string(g))
	if err != nil {
		return err
	}
	defer dir.Close()
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
	return cmd.Start()
}

// Freeze returns once every task of the group has stopped, which the kernel does asynchronously.
func (g Group) Freeze(ctx context.Context) error {
	events, err := unix.Open(g.file("cgroup.events"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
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
		if err != nil || isFrozen(text[:n]) {
			return err
		}
		const recheckMS = 50
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLPRI}}, recheckMS)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return fmt.Errorf("the workload did not freeze: %w", context.Cause(ctx))
}

// Thaw lets the group run.
func (g Group) Thaw() error {
	return os.WriteFile(g.file("cgroup.freeze"), []byte("0"), 0)
}

// Frozen says whether the kernel holds every task of the group.
func (g Group) Frozen() (bool, error) {
	text, err := os.ReadFile(g.file("cgroup.events"))
	return isFrozen(text), err
}

func isFrozen(events []byte) bool { return bytes.Contains(events, []byte("frozen 1")) }

func (g Group) file(name string) string { return filepath.Join(string(g), name) }
