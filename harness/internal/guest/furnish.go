package guest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/rootfs"
	"github.com/clonecheck/clonecheck/initramfs/filetree"
)

// furnish adds to the user's root what Docker makes before it runs an image, and returns the plan for the rest.
func furnish(root *rootfs.Root, ownInit bool) (*rootPlan, error) {
	files := root.Files
	for _, folder := range slices.Concat([]string{"/dev", "/etc", "/proc", "/run", "/sys", "/tmp", root.Dir}, root.Volumes) {
		if err := files.MakeFolder(folder); err != nil {
			return nil, fmt.Errorf("the image cannot have the folder %s: %w", folder, err)
		}
	}
	if err := files.MakeParents("/etc/machine-id"); err != nil {
		return nil, fmt.Errorf("the image's /etc/machine-id: %w", err)
	}
	r := &rootPlan{OwnInit: ownInit, Env: root.Env, Dir: root.Dir, User: root.User, Xattrs: xattrsOf(files)}
	if r.NamesItself = ownInit && len(files.Head("/etc/hostname", 1)) > 0; r.NamesItself {
		return r, nil
	}
	// Docker replaces these, so an image may have a dangling link there, or nothing.
	var err error
	for _, name := range []string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf"} {
		if !files.Stat(name).Is(unix.S_IFREG) {
			err = errors.Join(err, files.Put(name, &filetree.Node{Mode: unix.S_IFREG | 0o644}))
		}
	}
	return r, errors.Join(err, files.Put("/etc/mtab", filetree.Symlink("/proc/mounts")))
}

// xattr is an extended attribute, for which an initramfs has no room. JSON would spoil strings that are not UTF-8.
type xattr struct{ Path, Name, Value []byte }

// xattrsOf leaves out the labels of the builder's security module, and trusted.*, which no container can see.
func xattrsOf(files *filetree.Tree) (all []xattr) {
	seen := map[*filetree.Node]bool{}
	for path, n := range files.All {
		if len(n.Xattrs) == 0 || seen[n] || !n.Is(unix.S_IFREG) && !n.Is(unix.S_IFDIR) {
			continue
		}
		seen[n] = true
		for _, name := range slices.Sorted(maps.Keys(n.Xattrs)) {
			if name == "security.capability" || strings.HasPrefix(name, "system.posix_acl_") || strings.HasPrefix(name, "user.") {
				all = append(all, xattr{[]byte(path), []byte(name), []byte(n.Xattrs[name])})
			}
		}
	}
	return all
}
