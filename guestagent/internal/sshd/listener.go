package sshd

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/process"
)

// listener is an sshd that waits for connections, and not one that serves a session.
type listener struct {
	pid   int
	words []string
	ports []uint64
	// before is its program until it has been told to reload.
	before process.Program
}

// findListeners sets apart those that are not root's, or have another /etc/ssh.
func findListeners() (own []listener, others []int, err error) {
	pids, err := process.Others()
	for _, pid := range pids {
		if process.Name(pid) != "sshd" {
			continue
		}
		title, _ := os.ReadFile(process.File(pid, "cmdline"))
		words := strings.Fields(strings.ReplaceAll(string(title), "\x00", " "))
		// A session listens too, for a forwarded port. Its title starts so, as a listener's does since OpenSSH 8.2.
		if len(words) == 0 || words[0] == "sshd:" && !slices.Contains(words, "[listener]") {
			continue
		}
		server := listener{pid: pid, words: words, ports: portsOf(pid)}
		switch {
		case len(server.ports) == 0:
		case isGuestsOwn(pid):
			own = append(own, server)
		default:
			others = append(others, pid)
		}
	}
	return own, others, err
}

func isGuestsOwn(pid int) bool {
	var owner, theirs, ours unix.Stat_t
	return unix.Stat(process.File(pid, "status"), &owner) == nil && owner.Uid == 0 &&
		unix.Stat(process.File(pid, "root/etc"), &theirs) == nil && unix.Stat("/etc", &ours) == nil &&
		theirs.Dev == ours.Dev && theirs.Ino == ours.Ino
}

// listening maps each listening TCP socket of a process's network namespace to its port.
func listening(pid int) map[string]uint64 {
	const listenState = 10 // TCP_LISTEN
	ports := map[string]uint64{}
	if view, err := procfs.NewFS(process.File(pid, "")); err == nil {
		four, _ := view.NetTCP() //nolint:staticcheck // Netlink would show only the agent's own namespace.
		six, _ := view.NetTCP6() //nolint:staticcheck // As above.
		for _, socket := range append(four, six...) {
			if socket.St == listenState {
				ports[fmt.Sprintf("socket:[%d]", socket.Inode)] = socket.LocalPort
			}
		}
	}
	return ports
}

func portsOf(pid int) (ports []uint64) {
	server, err := procfs.NewProc(pid)
	if err != nil {
		return nil
	}
	all := listening(pid)
	files, _ := server.FileDescriptorTargets()
	for _, file := range files {
		if port, ok := all[file]; ok {
			ports = append(ports, port)
		}
	}
	return ports
}

// Reload sends SIGHUP to each held sshd that has not been killed. At the thaw it executes itself again before it takes
// a connection, which renews its generator too. Its sessions carry on.
func (h *Host) Reload(killed func(pid int) bool) error {
	if h.reloading = nil; len(h.keys) == 0 {
		return nil
	}
	servers, _, err := findListeners()
	if err != nil {
		return err
	}
	for _, server := range servers {
		if killed(server.pid) {
			continue
		}
		for _, k := range h.keys {
			ours, _ := os.ReadFile(k.path)
			if theirs, err := os.ReadFile(process.File(server.pid, "root"+k.path)); err == nil && string(theirs) != string(ours) {
				return fmt.Errorf("%s has a mount namespace that still shows the source's %s: restart its service in each clone", process.Describe(server.pid), k.path)
			}
		}
		if server.before, err = process.OpenProgram(server.pid); err == nil {
			err = unix.Kill(server.pid, unix.SIGHUP)
		}
		if err != nil {
			return fmt.Errorf("having sshd load its new host keys: %w", err)
		}
		h.reloading = append(h.reloading, server)
	}
	return nil
}

// AwaitReload returns once each of those listens again.
func (h *Host) AwaitReload(ctx context.Context) error {
	for _, server := range h.reloading {
		err := process.Await(ctx, server.isBack)
		if server.before.Close(); err != nil {
			return fmt.Errorf("sshd, which was process %d, does not listen on port %d with its new host keys: %w", server.pid, server.ports[0], err)
		}
	}
	return nil
}

// isBack goes by the ports: a daemon may fork anew, and systemd may hold the socket for it.
func (l listener) isBack() bool {
	if l.before.Runs() {
		return false
	}
	viewer := l.pid
	if process.HasEnded(viewer) {
		viewer = os.Getpid()
	}
	missing := slices.Clone(l.ports)
	for _, port := range listening(viewer) {
		missing = slices.DeleteFunc(missing, func(wanted uint64) bool { return wanted == port })
	}
	return len(missing) == 0
}
