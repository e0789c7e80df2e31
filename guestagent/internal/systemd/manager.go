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
	"os/exec"
	"path"
	"slices"
	"strconv"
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
	var failure error
	// The command fails for a system that has started with a failed unit, and prints no state if PID 1 does not answer yet.
	if process.Await(ctx, func() bool {
		var state string
		state, failure = systemctl(ctx, "is-system-running", "--wait")
		return errors.Is(failure, exec.ErrNotFound) || slices.Contains([]string{"running", "degraded", "maintenance"}, strings.TrimSpace(state))
	}) != nil {
		return fmt.Errorf("the guest is still starting; `systemctl list-jobs` shows why: %w", failure)
	}
	if errors.Is(failure, exec.ErrNotFound) {
		return failure
	}
	return nil
}

// ownDaemons keep the machine ID, the boot ID or the host name, and take up their work again after being killed.
// D-Bus keeps them too, but its clients would lose their connections.
var ownDaemons = []string{
	"systemd-journald.service", "systemd-journald@*.service", "systemd-udevd.service", "systemd-logind.service",
	"systemd-hostnamed.service", "systemd-networkd.service", "systemd-resolved.service", "systemd-timesyncd.service",
	"NetworkManager.service",
}

// IsOwnDaemon says whether a Manager restarts a service without being told to.
func IsOwnDaemon(service string) bool {
	return slices.ContainsFunc(ownDaemons, func(pattern string) bool {
		matches, _ := path.Match(pattern, service)
		return matches
	})
}

// ServiceLedBy returns the service whose main process has this ID, or "".
func ServiceLedBy(ctx context.Context, pid int) (string, error) {
	if !isInit() {
		return "", nil
	}
	var m Manager
	if err := m.locate(); err != nil {
		return "", err
	}
	service := m.serviceOf(pid)
	if service == "" || IsOwnDaemon(service) {
		return service, nil
	}
	units, err := show(ctx, []string{service}, "MainPID")
	if err != nil || len(units) == 0 || units[0]["MainPID"] != strconv.Itoa(pid) {
		return "", err
	}
	return service, nil
}

// Manager is PID 1. Plan is for the source, and Repair, Kill and Start, in that order, for each clone. They do
// nothing in a guest with another init.
type Manager struct {
	present bool
	// named is the user's services, and restarting adds those of ownDaemons that were running.
	named, restarting []string
	ownProc           []string
	// bus is the service behind the alias dbus.service.
	bus string
	// hierarchy is the controller whose cgroups name services, and top the cgroup that holds init.scope.
	hierarchy, top string
	// killed is the processes that Kill ended, and before the program of PID 1 until then.
	killed []int
	before process.Program
}

// Plan asks systemd all that a clone needs to know, because there systemd is held.
func (m *Manager) Plan(ctx context.Context, services []string) (err error) {
	if m.present = isInit(); !m.present {
		if len(services) > 0 {
			return fmt.Errorf("%s is to be restarted, but systemd is not this guest's init", services[0])
		}
		return nil
	}
	if err := checkRoom("/run/systemd"); err != nil {
		return err
	}
	if err := m.locate(); err != nil {
		return err
	}
	if err := m.resolve(ctx, services); err != nil {
		return err
	}
	m.ownProc, err = findOwnProc(ctx)
	return err
}

// neededRoom is the 16 MiB below which systemd refuses to execute itself again (verify_run_space in its
// src/core/dbus-manager.c), and a little for the repair's own files.
const neededRoom = 17 << 20

func checkRoom(dir string) error {
	var room unix.Statfs_t
	if err := unix.Statfs(dir, &room); err != nil {
		return &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	if free := room.Bfree * uint64(room.Bsize); free < neededRoom {
		return fmt.Errorf("%s has %d MiB free, and systemd needs %d MiB there to take a clone's identity: "+
			"free some, or enlarge it with `mount -o remount,size=64M /run`", dir, free>>20, neededRoom>>20)
	}
	return nil
}

func (m *Manager) locate() (err error) {
	m.hierarchy, m.top, err = findHierarchy(func(controller string) string { return process.CgroupIn(controller, 1) })
	return err
}

// findHierarchy takes PID 1's cgroup for each controller. In its legacy mode systemd uses no cgroup v2, though the agent
// has mounted one.
func findHierarchy(cgroupOfInit func(controller string) string) (controller, top string, err error) {
	const legacy = "name=systemd"
	if unified := cgroupOfInit(""); path.Base(unified) == "init.scope" {
		return "", path.Dir(unified), nil
	}
	if named := cgroupOfInit(legacy); named != "" {
		return legacy, path.Dir(named), nil
	}
	return "", "", errors.New("PID 1 is neither in init.scope nor in the cgroup hierarchy name=systemd, so the processes of its services cannot be found")
}

func (m *Manager) serviceOf(pid int) string {
	return serviceOf(process.CgroupIn(m.hierarchy, pid), m.top)
}

// resolve replaces aliases, and fails for a service that could not be restarted.
func (m *Manager) resolve(ctx context.Context, services []string) error {
	m.named, m.bus = nil, ""
	if len(services) == 0 {
		return nil
	}
	units, err := show(ctx, services, "Names", "LoadState", "FailureAction", "RefuseManualStart", "RefuseManualStop")
	if err != nil {
		return err
	}
	for _, u := range units {
		if obstacle := u.obstacle(m.serviceOf(os.Getpid())); obstacle != "" {
			return fmt.Errorf("%s cannot be restarted in a clone: %s", u["Id"], obstacle)
		}
		if slices.Contains(strings.Fields(u["Names"]), "dbus.service") {
			m.bus = u["Id"]
		}
		m.named = append(m.named, u["Id"])
	}
	return nil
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
func (m *Manager) Kill(ctx context.Context) error {
	if !m.present {
		return nil
	}
	pids, err := process.Others()
	if err != nil {
		return err
	}
	m.restarting, m.killed = slices.Clone(m.named), nil
	var bus []int
	for _, pid := range pids {
		service := m.serviceOf(pid)
		if IsOwnDaemon(service) && !slices.Contains(m.restarting, service) {
			m.restarting = append(m.restarting, service)
		}
		if slices.Contains(m.restarting, service) {
			_ = unix.Kill(pid, unix.SIGKILL) // It may have ended.
			if m.killed = append(m.killed, pid); service == m.bus {
				bus = append(bus, pid)
			}
		}
	}
	if len(bus) > 0 {
		if err := announceDeaths(ctx, bus); err != nil {
			return fmt.Errorf("ending %s: %w", m.bus, err)
		}
	}
	if m.before, err = process.OpenProgram(1); err != nil {
		return err
	}
	// systemd handles signals before requests and timers, so it is the new manager that starts services and answers Start.
	if err := unix.Kill(1, unix.SIGTERM); err != nil {
		return fmt.Errorf("signalling systemd: %w", err)
	}
	return nil
}

// announceDeaths has PID 1 reap the processes before it reads a SIGTERM. A new manager that took D-Bus to be running
// would call it on the socket that only the manager itself listens on, and wait 90 s.
func announceDeaths(ctx context.Context, pids []int) error {
	for _, pid := range pids {
		if err := process.Await(ctx, func() bool { return process.HasEnded(pid) }); err != nil {
			return fmt.Errorf("%s did not end: %w", process.Describe(pid), err)
		}
	}
	// Linux hands out a thread's signals before those of its process, among which SIGTERM precedes SIGCHLD.
	return os.NewSyscallError("tgkill", unix.Tgkill(1, 1, unix.SIGCHLD))
}

// Killed says whether Kill ended a process.
func (m *Manager) Killed(pid int) bool { return slices.Contains(m.killed, pid) }

// Start returns once systemd counts each of those services as started. awaitNetwork, if set, comes between systemd's own
// daemons and the user's services.
func (m *Manager) Start(ctx context.Context, awaitNetwork func(context.Context) error) error {
	if !m.present {
		return nil
	}
	defer m.before.Close()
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
	if m.before.Runs() {
		return errors.Join(errors.New("systemd refused to execute itself again, and keeps its source's identity"), checkRoom("/run/systemd"))
	}
	if awaitNetwork == nil {
		return Restart(ctx, m.restarting...)
	}
	isFirst := func(service string) bool { return IsOwnDaemon(service) || service == m.bus }
	if err := Restart(ctx, slices.DeleteFunc(slices.Clone(m.restarting), func(service string) bool { return !isFirst(service) })...); err != nil {
		return err
	}
	if err := awaitNetwork(ctx); err != nil {
		return err
	}
	return Restart(ctx, slices.DeleteFunc(slices.Clone(m.restarting), isFirst)...)
}

// Restart returns once systemd counts each service as started.
func Restart(ctx context.Context, services ...string) error {
	if len(services) == 0 {
		return nil
	}
	// This clears the limit on starts, which a line of clones would reach. It fails for a unit that is not loaded.
	_, _ = systemctl(ctx, append([]string{"reset-failed", "--"}, services...)...)
	if _, err := systemctl(ctx, append([]string{"restart", "--"}, services...)...); err != nil {
		return fmt.Errorf("restarting %s: %w", strings.Join(services, ", "), err)
	}
	return nil
}
