// Package initramfs packs the root file system of a guest or of the lab, with no Go toolchain.
// The same contents always give the same bytes.
package initramfs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/u-root/u-root/pkg/cpio"
	"github.com/u-root/u-root/pkg/ldd"

	"github.com/clonecheck/clonecheck/initramfs/early"
	"github.com/clonecheck/clonecheck/internal/decompress"
)

// maxSymlinks is the kernel's own limit for one path.
const maxSymlinks = 40

// Image is an initramfs being put together. A later entry replaces an earlier one at the same path,
// and symbolic links among a path's parents are followed within the image.
//
// Host files are read by WriteFile. Each Add method returns its error, and WriteFile returns the
// first of them again, so an image with a part missing is never written.
type Image struct {
	nodes    map[string]*node // by path without the leading slash; hard links share a node
	base     string
	baseSize Size
	// baseKept bytes of the base are copied, and basePlain stands for the rest.
	baseKept   int64
	basePlain  []byte
	modules    int
	quota      *quota // nil for no limit
	compressed bool
	err        error
}

// node is an inode. Its contents are data, or info.FileSize bytes of hostPath from offset.
type node struct {
	info     cpio.Info
	data     []byte
	hostPath string
	offset   int64
	implied  bool // a parent folder that nobody added by name
	charged  bool // counted by the quota
	inBase   bool // a folder or link of the base image, which is not written again
}

func (n *node) is(fileType uint64) bool { return n != nil && n.info.Mode&cpio.S_IFMT == fileType }

func directory(mode uint64) *node { return &node{info: cpio.Info{Mode: cpio.S_IFDIR | mode}} }

func inMemory(mode uint64, data []byte) *node {
	return &node{info: cpio.Info{Mode: mode, FileSize: uint64(len(data))}, data: data}
}

// New returns an image that holds only /dev/console.
func New() *Image {
	image := &Image{nodes: map[string]*node{}}
	image.addConsole()
	return image
}

// addConsole gives init its standard streams: the kernel opens this node before /dev is mounted.
func (i *Image) addConsole() {
	_ = i.keep(i.put("dev/console", &node{info: cpio.Info{Mode: cpio.S_IFCHR | 0o600, Rmajor: 5, Rminor: 1}}))
}

// AddFile adds a file with the given contents.
func (i *Image) AddFile(path string, data []byte, mode fs.FileMode) error {
	return i.keep(i.put(path, inMemory(cpio.S_IFREG|permissions(mode), bytes.Clone(data))))
}

// AddSymlink adds a symbolic link at path that points to target.
func (i *Image) AddSymlink(path, target string) error {
	return i.keep(i.put(path, inMemory(cpio.S_IFLNK|0o777, []byte(target))))
}

// AddHostFile adds a copy of a host file, with its mode, owned by root.
func (i *Image) AddHostFile(path, hostPath string) error {
	stat, err := os.Stat(hostPath)
	if err != nil {
		return i.keep(err)
	}
	if !stat.Mode().IsRegular() {
		return i.keep(fmt.Errorf("%s is not a regular file", hostPath))
	}
	return i.keep(i.put(path, onHost(hostPath, stat)))
}

func onHost(path string, stat fs.FileInfo) *node {
	return &node{info: cpio.Info{Mode: cpio.S_IFREG | permissions(stat.Mode()), FileSize: uint64(stat.Size())}, hostPath: path}
}

// AddProgram adds an executable and, if it is linked dynamically, its interpreter and libraries at
// their host paths. It runs that interpreter on the host to list them. hostPath may be /proc/self/exe.
func (i *Image) AddProgram(path, hostPath string) error {
	if hostPath == "/proc/self/exe" {
		// To the interpreter, "self" would be the interpreter.
		hostPath = fmt.Sprintf("/proc/%s/exe", ownPID())
	}
	if err := i.AddHostFile(path, hostPath); err != nil {
		return err
	}
	if dynamic, err := hasInterpreter(hostPath); err != nil || !dynamic {
		return i.keep(err)
	}
	libraries, err := ldd.List(hostPath)
	if err != nil {
		return i.keep(fmt.Errorf("list the libraries of %s (install them, or link it statically): %w", hostPath, err))
	}
	for _, library := range libraries {
		if err := i.AddHostFile(library, library); err != nil {
			return err
		}
	}
	// Without its cache the interpreter would miss libraries outside its built-in folders.
	const cache = "/etc/ld.so.cache"
	if _, err := os.Stat(cache); err == nil {
		return i.AddHostFile(cache, cache)
	}
	return nil
}

// AddModules adds kernel modules, which early.Setup loads in this order. They are decompressed
// here, because that is slow in a guest.
func (i *Image) AddModules(files []string) error {
	for _, file := range files {
		data, err := decompress.Module(file)
		if err != nil {
			return i.keep(err)
		}
		name, _, _ := strings.Cut(filepath.Base(file), ".ko")
		packed := fmt.Sprintf("%s/%03d-%s.ko", early.ModuleDir, i.modules, name)
		if err := i.keep(i.put(packed, inMemory(cpio.S_IFREG|0o644, data))); err != nil {
			return err
		}
		i.modules++
	}
	return nil
}

// keep remembers the first error for WriteFile.
func (i *Image) keep(err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("pack the initramfs: %w", err)
	if i.err == nil {
		i.err = err
	}
	return err
}

func (i *Image) put(name string, n *node) error {
	if strings.ContainsRune(name, 0) || len(name) >= 4096 {
		return fmt.Errorf("%.100q is not a valid path", name)
	}
	if n.info.FileSize >= 1<<32 {
		return fmt.Errorf("%s is too large: a file in an initramfs must be under 4 GiB", name)
	}
	key, err := i.resolve(name)
	if err != nil {
		return err
	}
	if key == "" {
		if n.is(cpio.S_IFDIR) {
			return nil
		}
		return errors.New("only a folder can be the root of the image")
	}
	if i.nodes[key].is(cpio.S_IFDIR) && !n.is(cpio.S_IFDIR) {
		i.remove(key)
	}
	i.nodes[key] = n
	return i.quota.charge(n)
}

// resolve returns the key for name, making its parent folders. It follows links among them because
// a folder entry would make the kernel remove the link, such as /lib -> usr/lib.
func (i *Image) resolve(name string) (string, error) {
	parents, last := path.Split(path.Clean("/" + name))
	pending := strings.Split(parents, "/")
	dir := "/"
	for links := 0; len(pending) > 0; {
		next := path.Join(dir, pending[0])
		pending = pending[1:]
		switch n := i.nodes[next[1:]]; {
		case next == "/" || n.is(cpio.S_IFDIR):
			dir = next
		case n == nil:
			i.nodes[next[1:]] = &node{info: cpio.Info{Mode: cpio.S_IFDIR | 0o755}, implied: true}
			dir = next
		case n.is(cpio.S_IFLNK):
			if links++; links > maxSymlinks {
				return "", fmt.Errorf("%s lies behind a loop of symbolic links", name)
			}
			if path.IsAbs(string(n.data)) {
				dir = "/"
			}
			pending = append(strings.Split(string(n.data), "/"), pending...)
		default:
			return "", fmt.Errorf("cannot add %s, because %s is not a folder", name, next)
		}
	}
	return path.Join(dir, last)[1:], nil
}

func permissions(mode fs.FileMode) uint64 {
	bits := uint64(mode.Perm())
	for flag, bit := range map[fs.FileMode]uint64{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000} {
		if mode&flag != 0 {
			bits |= bit
		}
	}
	return bits
}
