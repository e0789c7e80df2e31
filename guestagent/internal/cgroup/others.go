package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/process"
)

// shelterName is a cgroup for processes that share a cgroup with the caller, or live in one above it.
const shelterName = "clonecheck-held"

// Others holds all of user space but the calling process. It freezes each cgroup beside the path from the root to
// the caller's, so that an init system finds every process where it put it.
type Others struct {
	root Group
	// frozen is what Thaw must undo. A cgroup that the guest had frozen itself stays so.
	frozen map[Group]bool
}

// OpenOthers holds nothing yet.
func OpenOthers() (*Others, error) {
	root, err := Open("/")
	return &Others{root: root, frozen: map[Group]bool{}}, err
}

// Freeze returns once no other process runs.
func (o *Others) Freeze(ctx context.Context) error { return freeze(ctx, o.tryFreeze, o.loosen) }

// tryFreeze returns the groups that still run when the context ends.
func (o *Others) tryFreeze(ctx context.Context) ([]Group, error) {
	// Until it stops, a process can start another in a place that a pass has already visited.
	for quietPasses := 0; quietPasses < 2; {
		running, err := o.pass()
		switch {
		case err != nil:
			return nil, err
		case len(running) == 0:
			quietPasses++
			continue
		}
		quietPasses = 0
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return running, nil
		}
	}
	return nil, nil
}

// loosen lets each process run where it is.
func (o *Others) loosen() (err error) {
	for g := range o.frozen {
		err = errors.Join(err, g.Thaw())
	}
	return err
}

// pass returns the cgroups that were not yet frozen.
func (o *Others) pass() (running []Group, err error) {
	own := process.Cgroup(os.Getpid())
	if !path.IsAbs(own) {
		return nil, errors.New("the agent is in no cgroup v2")
	}
	for name, below := own, ""; name != below; name, below = path.Dir(name), name {
		level := o.root.child(name)
		moved, err := moveOthers(level, level.child(shelterName))
		if err != nil {
			return nil, err
		}
		if moved {
			running = append(running, level.child(shelterName))
		}
		children, err := level.children()
		if err != nil {
			return nil, err
		}
		for _, child := range children {
			if child.name == below {
				continue
			}
			if stopped, err := o.hold(child); err != nil && !isGone(err) {
				return nil, err
			} else if !stopped {
				running = append(running, child)
			}
		}
	}
	return running, nil
}

// hold says whether the group had already stopped.
func (o *Others) hold(g Group) (bool, error) {
	asked, err := os.ReadFile(g.file("cgroup.freeze"))
	if err != nil {
		return false, err
	}
	if string(asked) == "1\n" {
		return g.Frozen()
	}
	o.frozen[g] = true
	return false, g.write("cgroup.freeze", "1")
}

// Thaw puts each process back, and lets it run.
func (o *Others) Thaw() error {
	var failures []error
	for g := range o.frozen {
		var err error
		if path.Base(g.name) == shelterName {
			_, err = moveOthers(g, g.child(".."))
		}
		if err = errors.Join(err, g.Thaw()); err != nil {
			failures = append(failures, err)
			continue
		}
		if delete(o.frozen, g); path.Base(g.name) == shelterName {
			_ = os.Remove(g.file("")) // A process that is ending keeps it, which does no harm.
		}
	}
	return errors.Join(failures...)
}

// moveOthers moves the group's own processes, but for the caller and kernel threads.
func moveOthers(from, to Group) (moved bool, err error) {
	pids, err := from.processes()
	if pids = process.KeepOthers(pids); err != nil || len(pids) == 0 {
		return false, err
	}
	if err := os.MkdirAll(to.file(""), 0o755); err != nil {
		return false, err
	}
	for _, pid := range pids {
		if err := to.take(pid); err != nil {
			return false, fmt.Errorf("moving process %d: %w", pid, err)
		}
	}
	return true, nil
}

// isGone says whether the error is that of a cgroup which has been removed.
func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) }
