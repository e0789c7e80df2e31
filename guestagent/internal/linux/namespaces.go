package linux

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/process"
	"github.com/clonecheck/clonecheck/guestagent/internal/sysgenid"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// namespaces is the places from which a process sees other files, or another host name, than the agent does.
type namespaces struct {
	files []fileView
	names []nameView
	// hostname and contents, which is by path, are the source's identity.
	hostname string
	contents map[string]string
	// notes name the processes that a repair cannot reach.
	notes []string
}

// fileView is a mount namespace with a root directory. The PID only names it in errors.
type fileView struct {
	pid          int
	mounts, root *os.File
	// stale is the files that show the source's identity there.
	stale []staleFile
}

// nameView is a UTS namespace. One in a PID namespace of its own is a container's, and may have its own name.
type nameView struct {
	pid       int
	uts       *os.File
	container bool
}

func findNamespaces() (found namespaces, err error) {
	link := func(pid int, name string) string {
		target, _ := os.Readlink(process.File(pid, name))
		return target
	}
	filesOf := func(pid int) string { return link(pid, "ns/mnt") + link(pid, "root") }
	self := os.Getpid()
	// The empty key is that of a process which has ended, or of a kernel without such namespaces.
	seen := map[string]bool{"": true, filesOf(self): true, link(self, "ns/uts"): true}
	pids, err := process.Others()
	for _, pid := range pids {
		if filesOf(pid) == "" {
			pid = process.LiveThread(pid)
		}
		var filesErr, nameErr error
		if key := filesOf(pid); !seen[key] && isOnFUSE(pid) {
			seen[key] = true
			found.notes = append(found.notes, process.Describe(pid)+" has its files on FUSE, and keeps the source's identity in them")
		} else if !seen[key] {
			view := fileView{pid: pid}
			if view.root, filesErr = os.OpenFile(process.File(pid, "root"), unix.O_PATH, 0); filesErr == nil {
				view.mounts, filesErr = os.Open(process.File(pid, "ns/mnt"))
			}
			if seen[key] = filesErr == nil; seen[key] {
				found.files = append(found.files, view)
			}
		}
		if key := link(pid, "ns/uts"); !seen[key] {
			view := nameView{pid: pid, container: link(pid, "ns/pid") != link(self, "ns/pid")}
			view.uts, nameErr = os.Open(process.File(pid, "ns/uts"))
			if seen[key] = nameErr == nil; seen[key] {
				found.names = append(found.names, view)
			}
		}
		// A process that is not held may end at any time.
		if failure := errors.Join(filesErr, nameErr); failure != nil && filesOf(pid) != "" {
			err = errors.Join(err, failure)
		}
	}
	found.hostname, _ = os.Hostname()
	if len(found.files) == 0 {
		// Linux draws the boot ID when it is first read, so a guest that has not read it keeps none for its clones.
		return found, err
	}
	found.contents = map[string]string{}
	for _, file := range identityFiles(protocol.Identity{}) {
		found.contents[file.path] = readSmall(file.path)
	}
	found.noteUntold(pids)
	err = errors.Join(err, found.prepareViews())
	return found, err
}

// isOnFUSE says whether a daemon serves files of a process that the agent looks at. A look would wait for that, which is held.
func isOnFUSE(pid int) bool {
	mounts, _ := procfs.GetProcMounts(pid)
	paths := []string{"/", hostsFile, secretFile, sysgenid.Path}
	for _, file := range identityFiles(protocol.Identity{}) {
		paths = append(paths, file.path)
	}
	return slices.ContainsFunc(paths, func(path string) bool {
		mount := mountOf(mounts, path)
		return mount != nil && strings.HasPrefix(mount.FSType, "fuse")
	})
}

func (n *namespaces) close() {
	for _, view := range n.files {
		view.mounts.Close()
		view.root.Close()
	}
	for _, view := range n.names {
		view.uts.Close()
	}
	*n = namespaces{}
}

// setIdentity replaces the source's identity wherever it still shows. A container's own stays.
func (n *namespaces) setIdentity(identity protocol.Identity) error {
	for _, view := range n.names {
		if err := OnSpareThread(func() error { return view.rename(n.hostname, identity.Hostname) }); err != nil {
			return fmt.Errorf("in the UTS namespace of process %d: %w", view.pid, err)
		}
	}
	for i, view := range n.files {
		if err := view.setIdentity(identity, n.hostname, i); err != nil {
			return fmt.Errorf("in the mount namespace of process %d: %w", view.pid, err)
		}
	}
	return nil
}

func (v nameView) rename(old, name string) error {
	if err := unix.Setns(int(v.uts.Fd()), unix.CLONE_NEWUTS); err != nil {
		return os.NewSyscallError("setns", err)
	}
	if now, err := os.Hostname(); err != nil || v.container && now != old {
		return err
	}
	return setHostname(name)
}

func (v fileView) enter() error {
	// Until this, the thread shares its root with the rest of the agent.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Setns(int(v.mounts.Fd()), unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Fchdir(int(v.root.Fd())); err != nil {
		return err
	}
	return unix.Chroot(".")
}

// OnSpareThread runs work on a thread that ends with it.
func OnSpareThread(work func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			done <- work()
			return
		}
		// The first thread cannot end, and /proc/self shows its namespaces.
		defer runtime.UnlockOSThread()
		done <- OnSpareThread(work)
	}()
	return <-done
}
