package filetree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// HostFile returns a node of root's, with the mode and the contents of a regular file on the host.
func HostFile(hostPath string) (*Node, error) {
	info, err := os.Stat(hostPath)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", hostPath)
	}
	return &Node{Mode: info.Sys().(*syscall.Stat_t).Mode, OnHost: Extent{Path: hostPath, Size: info.Size()}}, nil
}

// HostFolder is a folder to add. Its sockets, pipes and devices are left out: they mean nothing in another machine.
type HostFolder struct {
	Path string
	// Attributes keeps times, extended attributes and owners. What the folder's own owner has still becomes root's.
	Attributes bool
	// Except lists files and folders of the host to leave out.
	Except []string
}

// AddFolder adds a host folder beneath name.
func (t *Tree) AddFolder(ctx context.Context, name string, folder HostFolder) error {
	var except []fs.FileInfo
	for _, hostPath := range folder.Except {
		if info, err := os.Lstat(hostPath); err == nil {
			except = append(except, info)
		}
	}
	// linked has the node of each file with several names.
	linked := map[[2]uint64]*Node{}
	var top *syscall.Stat_t
	// The slash makes the walk enter the folder if it is itself a link, and fail if it is a file.
	return filepath.WalkDir(folder.Path+"/", func(hostPath string, entry fs.DirEntry, err error) error {
		if err := errors.Join(err, context.Cause(ctx)); err != nil || entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if slices.ContainsFunc(except, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			if info.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		stat := info.Sys().(*syscall.Stat_t)
		if top == nil {
			top = stat
		}
		inode := [2]uint64{stat.Dev, stat.Ino}
		n, size := linked[inode], int64(0)
		if n == nil {
			if n, err = folder.node(hostPath, stat, top); err != nil {
				return err
			}
			if size = n.Size(); stat.Nlink > 1 && !info.IsDir() {
				linked[inode] = n
			}
		}
		relative, err := filepath.Rel(folder.Path, hostPath)
		if err := errors.Join(err, t.charge(size, 1)); err != nil {
			return err
		}
		return t.Put(path.Join(name, relative), n)
	})
}

func (f HostFolder) node(hostPath string, stat, top *syscall.Stat_t) (_ *Node, err error) {
	n := &Node{Mode: stat.Mode}
	switch {
	case n.Is(unix.S_IFREG):
		n.OnHost = Extent{Path: hostPath, Size: stat.Size}
	case n.Is(unix.S_IFLNK):
		target, err := os.Readlink(hostPath)
		if err != nil {
			return nil, err
		}
		n.Data = []byte(target)
	}
	if !f.Attributes {
		return n, nil
	}
	if stat.Uid != top.Uid {
		n.UID = stat.Uid
	}
	if stat.Gid != top.Gid {
		n.GID = stat.Gid
	}
	n.ModTime = stat.Mtim.Sec
	n.Xattrs, err = readXattrs(hostPath)
	return n, err
}

func readXattrs(hostPath string) (map[string]string, error) {
	size, err := unix.Llistxattr(hostPath, nil)
	if errors.Is(err, unix.ENOTSUP) || err == nil && size == 0 {
		return nil, nil
	}
	// xattr(7) bounds both the list and each value so.
	buffer := make([]byte, 64<<10)
	if size, err = unix.Llistxattr(hostPath, buffer); err != nil {
		return nil, &fs.PathError{Op: "llistxattr", Path: hostPath, Err: err}
	}
	xattrs := map[string]string{}
	for name := range strings.FieldsFuncSeq(string(buffer[:size]), func(r rune) bool { return r == 0 }) {
		if size, err = unix.Lgetxattr(hostPath, name, buffer); err != nil {
			return nil, &fs.PathError{Op: "lgetxattr " + name, Path: hostPath, Err: err}
		}
		xattrs[name] = string(buffer[:size])
	}
	return xattrs, nil
}
