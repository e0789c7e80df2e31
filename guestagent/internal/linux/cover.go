package linux

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	coverDir = "/run/clonecheck/identity"
	// reserveFile keeps room in /run from the prepare until the repair, which writes covers there.
	reserveFile  = coverDir + "/.reserve"
	reserveBytes = 64 << 10
	labelName    = "security.selinux"
)

// Cover returns the file that is mounted over one which cannot be written.
func Cover(path string) string {
	if path == BootIDFile {
		return filepath.Join(coverDir, "boot_id")
	}
	return filepath.Join(coverDir, strings.ReplaceAll(path[1:], "/", "-"))
}

// Replace writes a file in place, or mounts its cover over it. A clone of this clone then writes to the cover.
func Replace(path, content string) error {
	if overwrite(path, content) == nil {
		return nil
	}
	return mountCover(path, content)
}

// Write is Replace for a file that may be missing. It is then made, with its folders, under the given mode.
func Write(path, content string, mode fs.FileMode) error {
	if _, err := os.Stat(path); err == nil {
		return Replace(path, content)
	}
	// A link may lead into a folder that its daemon has not made.
	if target, err := os.Readlink(path); err == nil {
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		path = target
	}
	// The chmod undoes the umask.
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), mode), os.Chmod(path, mode))
}

// MakeReadOnly mounts a file over itself, so that it can be neither written nor renamed over. Replace still works.
func MakeReadOnly(path string) error {
	if err := unix.Mount(path, path, "", unix.MS_BIND, ""); err != nil {
		return &fs.PathError{Op: "mount", Path: path, Err: err}
	}
	return os.NewSyscallError("mount", unix.Mount("", path, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
}

func mountCover(path, content string) error {
	// systemd mounts /run/machine-id read-only over /etc/machine-id, so a write to the one serves both.
	if path != BootIDFile && readSmall(path) == content {
		return nil
	}
	covered, err := attributesOf(path)
	if err == nil {
		err = covered.writeCover(Cover(path), content)
	}
	if err == nil && !isSameFile(path, Cover(path)) {
		err = os.NewSyscallError("mount", unix.Mount(Cover(path), path, "", unix.MS_BIND, ""))
	}
	if err != nil {
		return fmt.Errorf("%s can be neither written nor mounted over: %w", path, err)
	}
	return nil
}

// overwrite cuts the file only afterwards, so that it keeps its blocks on a full disk.
func overwrite(path, content string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if _, err = file.WriteString(content); err == nil {
		err = file.Truncate(int64(len(content)))
	}
	return errors.Join(err, file.Close())
}

func canWrite(path string) bool { return unix.Access(path, unix.W_OK) == nil }

func isSameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// attributes decide who may read a file. A cover has those of the file beneath it.
type attributes struct {
	mode     fs.FileMode
	uid, gid int
	label    string
}

func attributesOf(path string) (attributes, error) {
	info, err := os.Stat(path)
	if err != nil {
		return attributes{}, err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return attributes{info.Mode().Perm(), int(owner.Uid), int(owner.Gid), labelOf(path)}, nil
}

// labelOf returns "" without SELinux.
func labelOf(path string) string {
	label := make([]byte, 1024)
	n, err := unix.Getxattr(path, labelName, label)
	if err != nil {
		return ""
	}
	return string(label[:n])
}

// writeCover takes the reserve only once /run is full, which saves most repairs the time.
func (a attributes) writeCover(path, content string) error {
	err := a.write(path, content)
	if errors.Is(err, unix.ENOSPC) && FreeReserve() {
		return a.write(path, content)
	}
	return err
}

// FreeReserve gives a repair the room in /run that the prepare has kept, and says whether there was any.
func FreeReserve() bool { return unix.Unlink(reserveFile) == nil }

func (a attributes) write(path, content string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(coverDir, 0o755) == nil {
		file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	}
	if err != nil {
		return err
	}
	if _, err = file.WriteString(content); err == nil {
		err = errors.Join(file.Truncate(int64(len(content))), file.Chown(a.uid, a.gid), file.Chmod(a.mode), a.giveLabel(path))
	}
	return errors.Join(err, file.Close())
}

// giveLabel replaces the label of /run, which a policy lets few services read. Where the policy allows the covered
// file's type on no tmpfs (the permission "associate"), the type of /etc serves for a file that all may read.
func (a attributes) giveLabel(path string) error {
	if a.label == "" {
		return nil
	}
	err := unix.Setxattr(path, labelName, []byte(a.label), 0)
	if errors.Is(err, unix.EACCES) && a.mode&0o004 != 0 {
		err = unix.Setxattr(path, labelName, []byte(labelOf("/etc")), 0)
	}
	// A label on disk means nothing to a kernel with no policy, whose /run may take none.
	if err != nil && labelOf(coverDir) != "" {
		return fmt.Errorf("giving %s the SELinux label %s: %w", path, strings.TrimRight(a.label, "\x00"), err)
	}
	return nil
}

// reserveRoom also shows that a cover can be given the boot ID's label.
func reserveRoom(more int) error {
	kernels, err := attributesOf(BootIDFile)
	if err == nil {
		err = kernels.write(reserveFile, strings.Repeat("\x00", reserveBytes+more))
	}
	if err != nil {
		return fmt.Errorf("a clone could not keep its identity in /run: %w", err)
	}
	return nil
}

// readSmall returns "" for anything but a file of a modest size that can be read. In a container the path may be a FIFO.
func readSmall(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return ""
	}
	content, _ := os.ReadFile(path)
	return string(content)
}

// maxFileBytes leaves room for a hosts file that blocks advertisers.
const maxFileBytes = 32 << 20
