package linux

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/process"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// staleFile is a file of another mount namespace, as it was in the source.
type staleFile struct {
	path, content string
	attributes
}

// prepareViews finds what a clone must cover in each view, and mounts there what must exist before the snapshot.
func (n *namespaces) prepareViews() error {
	ownSecret, _ := os.Stat(secretFile)
	for i := range n.files {
		view := &n.files[i]
		mounts, _ := procfs.GetProcMounts(view.pid) // A process that has ended needs no spare.
		err := view.inside(func() error {
			view.findStale(n.hostname, n.contents)
			if secret, err := os.Stat(secretFile); err == nil && !os.SameFile(secret, ownSecret) && readSmall(machineIDFile) == n.contents[machineIDFile] {
				if _, bound := boundKey(); bound {
					return fmt.Errorf("its own %s is bound to the guest's machine ID, and would be deleted in a clone: give it a machine ID of its own", secretFile)
				}
			}
			return keepProcMountable(mounts, bindProc)
		})
		if err != nil {
			return fmt.Errorf("in the mount namespace of %s: %w", process.Describe(view.pid), err)
		}
		if err := view.supplyCounter(); err != nil {
			n.notes = append(n.notes, fmt.Sprintf("the mount namespace of process %d has no counter of restores: %v", view.pid, err))
		}
	}
	return nil
}

// findStale runs inside the view. A file that differs from the source's is the container's own.
func (v *fileView) findStale(hostname string, source map[string]string) {
	add := func(path string, isStale func(content string) bool) {
		content := readSmall(path)
		if attributes, err := attributesOf(path); err == nil && content != "" && isStale(content) {
			v.stale = append(v.stale, staleFile{path, content, attributes})
		}
	}
	for _, file := range identityFiles(protocol.Identity{}) {
		add(file.path, func(content string) bool {
			var fs unix.Statfs_t
			return content == source[file.path] || unix.Statfs(file.path, &fs) == nil && fs.Type == unix.PROC_SUPER_MAGIC
		})
	}
	add(hostsFile, func(content string) bool { return renameHost(content, hostname, "another.invalid") != content })
}

// setIdentity only mounts. It writes nothing in the view, because a container decides where its paths lead.
func (v fileView) setIdentity(identity protocol.Identity, oldName string, number int) error {
	wanted := map[string]string{}
	for _, file := range identityFiles(identity) {
		wanted[file.path] = file.content
	}
	var needed []staleFile
	// Most views share the agent's files and mounts, and are right by now.
	if err := v.inside(func() error {
		for _, file := range v.stale {
			if file.path == hostsFile {
				wanted[hostsFile] = renameHost(file.content, oldName, identity.Hostname)
			}
			if now := readSmall(file.path); now != "" && now != wanted[file.path] {
				needed = append(needed, file)
			}
		}
		return nil
	}); err != nil {
		return err
	}
	for _, file := range needed {
		// Each has a cover of its own, with its label. An older cover may still be mounted, so the name is new in each clone.
		cover := Cover(file.path)
		if file.path != BootIDFile {
			cover = filepath.Join(coverDir, fmt.Sprintf("%s-%d-%s", identity.BootID, number, filepath.Base(cover)))
			if err := file.writeCover(cover, wanted[file.path]); err != nil {
				return err
			}
		}
		if err := v.mountOver(file.path, cover); err != nil {
			return fmt.Errorf("mounting over %s: %w", file.path, err)
		}
	}
	return nil
}

func (v fileView) mountOver(path, cover string) error {
	detached, err := detach(cover)
	if err != nil {
		return err
	}
	defer unix.Close(detached)
	return v.inside(func() error { return attachReadOnly(detached, path) })
}

func (v fileView) inside(work func() error) error {
	return OnSpareThread(func() error {
		if err := v.enter(); err != nil {
			return fmt.Errorf("entering it: %w", err)
		}
		return work()
	})
}

// detach returns a copy of a mount. Only such a copy, made from outside, can enter another namespace.
func detach(path string) (int, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	return fd, os.NewSyscallError("open_tree", err)
}

func attachReadOnly(detached int, path string) error {
	if err := unix.MoveMount(detached, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS); err != nil {
		return os.NewSyscallError("move_mount", err)
	}
	return os.NewSyscallError("mount", unix.Mount("", path, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
}
