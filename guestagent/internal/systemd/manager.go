// Package systemd repairs a guest's service manager, and restarts its services. It signals PID 1 as root, so only a
// guest's agent may use a Manager.
package systemd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/process"
)

// runtimeUnits exists if and only if systemd is the init.
const runtimeUnits = "/run/systemd/system"

func isInit() bool {
	_, err := os.Stat(runtimeUnits)
	return err == nil
}

// AwaitBoot returns once systemd has finished start-up, or at once under another init.
func AwaitBoot(ctx context.Context) error {
	if !isInit() {
		return nil
	}
	// It also fails for a system that has started with a failed unit.
	if _, err := systemctl(ctx, "is-system-running", "--wait"); err != nil && ctx.Err() != nil {
		return fmt.Errorf("the guest is still starting; `systemctl list-jobs` shows why: %w", err)
	}
	return nil
}

// ownDaemons keep the machine ID, the boot ID or the host name, and take up their work again after being killed.
// D-Bus keeps them too, but its clients would lose their connections.
var ownDaemons = []string{
	"systemd-journald.service", "systemd-journald@*.service", "systemd-udevd.service", "systemd-logind.service",
	"systemd-hostnamed.service", "systemd-networkd.service", "systemd-resolved.service", "systemd-timesyncd.service",
}

// Manager is PID 1. Plan is for the source, and Repair, Kill and Start, in that order, for each clone. They do
// nothing in a guest with another init.
type Manager struct {
	present bool
	// named is the user's services, and restarting adds those of ownDaemons that were running.
	named, restarting []string
	ownProc           []string
}

// Plan asks systemd all that a clone needs to know, because there systemd is held.
func (m *Manager) Plan(ctx context.Context, services []string) (err error) {
	if m.present = isInit(); !m.present {
		if len(services) > 0 {
			return fmt.Errorf("%s is to be restarted, but systemd is not this guest's init", services[0])
		}
		return nil
	}
	if m.named, err = resolve(ctx, services); err != nil {
		return err
	}
	m.ownProc, err = findOwnProc(ctx)
	return err
}

// resolve replaces aliases, and fails for a service that could not be restarted.
func resolve(ctx context.Context, services []string) (names []string, err error) {
	if len(services) == 0 {
		return nil, nil
	}
	units, err := show(ctx, services, "LoadState", "FailureAction", "RefuseManualStart", "RefuseManualStop")
	if err != nil {
		return nil, err
	}
	own := serviceOf(process.Cgroup(os.Getpid()), topCgroup())
	for _, u := range units {
		if obstacle := u.obstacle(own); obstacle != "" {
			return nil, fmt.Errorf("%s cannot be restarted in a clone: %s", u["Id"], obstacle)
		}
		names = append(names, u["Id"])
	}
	return names, nil
}

func (u unit) obstacle(agentsUnit string) string {
	switch {
	case u["LoadState"] != "loaded":
		return "systemd says that it is " + u["LoadState"]
	case u["Id"] == agentsUnit:
		return "it runs the agent"
	case u["FailureAction"] != "none":
		return "it is killed first, which would set off FailureAction=" + u["FailureAction"]
	case u["RefuseManualStart"] == "yes" || u["RefuseManualStop"] == "yes":
		return "it refuses a manual start or stop"
	}
	return ""
}

func topCgroup() string { return path.Dir(process.Cgroup(1)) }

// Repair renews systemd's files. It must follow the kernel's rekey.
func (m *Manager) Repair() error {
	if !m.present {
		return nil
	}
	// The journal's entries are numbered in a series with a random name.
	if err := os.Remove("/run/systemd/journal/seqnum"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(renewSeed("/var/lib/systemd/random-seed"), keepBootID(m.ownProc))
}

// renewSeed overwrites the seed for the next boot, and keeps its size and attributes.
func renewSeed(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EROFS) {
		return nil
	}
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil {
		_, err = io.CopyN(file, rand.Reader, info.Size())
	}
	return errors.Join(err, file.Close())
}

// Kill has PID 1 execute itself again, and kills the services to restart. A gentler end would let them act once more as
// their source: the journal would file entries under its ID, and a DHCP client would give back its lease.
func (m *Manager) Kill() error {
	if !m.present {
		return nil
	}
	// systemd handles this before the deaths below, so it is the new manager that answers Start.
	if err := unix.Kill(1, unix.SIGTERM); err != nil {
		return fmt.Errorf("signalling systemd: %w", err)
	}
	pids, err := process.Others()
	top := topCgroup()
	m.restarting = slices.Clone(m.named)
	for _, pid := range pids {
		service := serviceOf(process.Cgroup(pid), top)
		isOwn := slices.ContainsFunc(ownDaemons, func(pattern string) bool {
			matches, _ := path.Match(pattern, service)
			return matches
		})
		if isOwn && !slices.Contains(m.restarting, service) {
			m.restarting = append(m.restarting, service)
		}
		if slices.Contains(m.restarting, service) {
			_ = unix.Kill(pid, unix.SIGKILL) // It may have ended.
		}
	}
	return err
}

// Start returns once systemd counts each of those services as started.
func (m *Manager) Start(ctx context.Context) error {
	if !m.present {
		return nil
	}
	for {
		_, err := systemctl(ctx, "show", "--property=Version")
		if err == nil {
			break
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("systemd did not come back after executing itself again: %w", err)
		}
	}
	if len(m.restarting) == 0 {
		return nil
	}
	// This clears the limit on starts, which a line of clones would reach. It fails for a unit that is not loaded.
	_, _ = systemctl(ctx, append([]string{"reset-failed", "--"}, m.restarting...)...)
	if _, err := systemctl(ctx, append([]string{"restart", "--"}, m.restarting...)...); err != nil {
		return fmt.Errorf("restarting %s: %w", strings.Join(m.restarting, ", "), err)
	}
	return nil
}
