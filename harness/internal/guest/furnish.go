package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent"
)

// furnish adds the hooks to the user's root, and what Docker makes before it runs an image. It must come before the probe starts,
// which takes each later change for the guest's own.
func (r *rootPlan) furnish() (err error) {
	ours, err := os.OpenRoot("/")
	if err != nil {
		return err
	}
	defer ours.Close()
	back, err := ours.Open(".")
	if err != nil {
		return err
	}
	defer back.Close()
	// The image's absolute links then lead where its programs will find them.
	if err := unix.Chroot(rootPath); err != nil {
		return os.NewSyscallError("chroot", err)
	}
	defer func() { err = errors.Join(err, back.Chdir(), unix.Chroot(".")) }()

	for _, folder := range slices.Concat([]string{"/dev", "/etc", "/proc", "/run", "/sys", "/tmp", r.Dir}, r.Volumes) {
		if err := makeParents(path.Join("/", folder, "child")); err != nil {
			return fmt.Errorf("the image cannot have the folder %s: %w", folder, err)
		}
	}
	if err := makeParents("/etc/machine-id"); err != nil {
		return fmt.Errorf("the image's /etc/machine-id: %w", err)
	}
	if err := copyHooks(ours.FS()); err != nil {
		return fmt.Errorf("--hooks: %w", err)
	}
	if name, err := os.Stat("/etc/hostname"); r.OwnInit && err == nil && name.Mode().IsRegular() && name.Size() > 0 {
		r.namesItself = true
		return nil
	}
	// Docker replaces these, so an image may have a dangling link there, or nothing.
	for _, name := range []string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf"} {
		if info, statErr := os.Stat(name); statErr != nil || !info.Mode().IsRegular() {
			err = errors.Join(err, os.RemoveAll(name), os.WriteFile(name, nil, 0o644))
		}
	}
	return errors.Join(err, os.RemoveAll("/etc/mtab"), os.Symlink("/proc/mounts", "/etc/mtab"))
}

// makeParents makes the folders in which an absolute name could be created, also behind links that lead nowhere yet.
func makeParents(name string) error {
	if _, err := os.Stat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent, _ := path.Split(lastLink(name))
	if err := makeParents(parent); err != nil {
		return err
	}
	if err := os.Mkdir(lastLink(parent), 0o755); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// lastLink follows a name through its links, which must not loop. It cleans no path, since ".." after a link is not the link's own folder.
func lastLink(name string) string {
	name = "/" + strings.Trim(name, "/")
	target, err := os.Readlink(name)
	if err != nil {
		return name
	}
	if parent, _ := path.Split(name); !path.IsAbs(target) {
		target = parent + target
	}
	return lastLink(target)
}

// copyHooks replaces what the image has of the same names.
func copyHooks(from fs.FS) error {
	if _, err := fs.Stat(from, guestagent.HookDir[1:]); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return fs.WalkDir(from, guestagent.HookDir[1:], func(source string, entry fs.DirEntry, err error) error {
		name := "/" + source
		if err != nil || entry.IsDir() {
			return errors.Join(err, makeParents(name+"/child"))
		}
		info, err := entry.Info()
		if err := errors.Join(err, os.RemoveAll(name)); err != nil {
			return err
		}
		if target, err := fs.ReadLink(from, source); err == nil {
			return os.Symlink(target, name)
		}
		content, err := fs.ReadFile(from, source)
		return errors.Join(err, os.WriteFile(name, content, 0), os.Chmod(name, info.Mode()))
	})
}
