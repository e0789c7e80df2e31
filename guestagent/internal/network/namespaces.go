package network

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/linux"
	"github.com/clonecheck/clonecheck/guestagent/internal/process"
)

// namespace is a network namespace. The agent's own has no file, and the PID only names another in messages.
type namespace struct {
	pid  int
	file *os.File
}

// findNamespaces returns the agent's own, and each that has a process.
func findNamespaces() ([]namespace, error) {
	found := []namespace{{}}
	own, _ := os.Readlink("/proc/self/ns/net")
	// The empty key is that of a process which has ended, or of a kernel without such namespaces.
	seen := map[string]bool{"": true, own: true}
	pids, err := process.Others()
	for _, pid := range pids {
		key, _ := os.Readlink(process.File(pid, "ns/net"))
		if key == "" {
			pid = process.LiveThread(pid)
			key, _ = os.Readlink(process.File(pid, "ns/net"))
		}
		if seen[key] {
			continue
		}
		if file, err := os.Open(process.File(pid, "ns/net")); err == nil {
			found, seen[key] = append(found, namespace{pid, file}), true
		}
	}
	return found, err
}

func closeAll(namespaces []namespace) {
	for _, n := range namespaces {
		if n.file != nil {
			n.file.Close()
		}
	}
}

// everywhere runs work in each namespace, where netlink sockets and /proc/sys/net are that namespace's.
func (g *Guest) everywhere(work func(namespace) error) error {
	for _, n := range g.namespaces {
		if n.file == nil {
			if err := work(n); err != nil {
				return err
			}
			continue
		}
		if err := linux.OnSpareThread(func() error {
			if err := unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET); err != nil {
				return os.NewSyscallError("setns", err)
			}
			return work(n)
		}); err != nil {
			return fmt.Errorf("in the network namespace of process %d: %w", n.pid, err)
		}
	}
	return nil
}
