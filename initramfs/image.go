// Package initramfs packs the root file system of a guest or of the lab, with no Go toolchain.
// The same contents always give the same bytes.
package initramfs

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/u-root/u-root/pkg/ldd"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/initramfs/early"
	"github.com/clonecheck/clonecheck/initramfs/filetree"
	"github.com/clonecheck/clonecheck/internal/decompress"
)

// Image is an initramfs being put together. A later entry replaces an earlier one at the same path,
// and symbolic links among a path's parents are followed within the image.
//
// Host files are read by WriteFile. Each Add method returns its error, and WriteFile returns the
// first of them again, so an image with a part missing is never written.
type Image struct {
	files *filetree.Tree
	// inBase has the folders and links of the base image, with their modes there.
	inBase   map[*filetree.Node]uint32
	base     string
	baseSize Size
	// baseKept bytes of the base are copied, and basePlain stands for the rest.
	baseKept  int64
	basePlain []byte
	// modules has the files that AddModules has packed.
	modules    []string
	compressed bool
	foreign    *Foreign
	err        error
}

// New returns an image that holds only /dev/console.
func New() *Image { return NewFor(nil) }

// NewFor is New for another architecture, or with nil for this host's.
func NewFor(foreign *Foreign) *Image {
	image := &Image{files: filetree.New(filetree.Limit{}), foreign: foreign}
	image.addConsole()
	return image
}

// addConsole gives init its standard streams: the kernel opens this node before /dev is mounted.
func (i *Image) addConsole() {
	_ = i.put("dev/console", &filetree.Node{Mode: unix.S_IFCHR | 0o600, Major: 5, Minor: 1})
}

// AddFile adds a file with the given contents, and permissions as for chmod(2).
func (i *Image) AddFile(path string, data []byte, permissions uint32) error {
	return i.put(path, &filetree.Node{Mode: unix.S_IFREG | permissions, Data: bytes.Clone(data)})
}

// AddSymlink adds a symbolic link at path that points to target.
func (i *Image) AddSymlink(path, target string) error { return i.put(path, filetree.Symlink(target)) }

// AddHostFile adds a copy of a host file, with its mode, owned by root.
func (i *Image) AddHostFile(path, hostPath string) error {
	n, err := filetree.HostFile(hostPath)
	if err != nil {
		return i.keep(err)
	}
	return i.put(path, n)
}

// AddTree adds a host folder's files, folders and symbolic links beneath path, owned by root.
func (i *Image) AddTree(path, hostDir string) error {
	return i.keep(i.files.AddFolder(context.Background(), path, filetree.HostFolder{Path: hostDir}))
}

// AddProgram adds an executable and, if it is linked dynamically, its interpreter and libraries at
// their host paths. It runs that interpreter on the host to list them. hostPath may be /proc/self/exe.
func (i *Image) AddProgram(path, hostPath string) error {
	if i.foreign != nil {
		return i.addForeignProgram(path, hostPath)
	}
	// To the interpreter, "self" would be the interpreter. Getpid would be wrong if /proc is another namespace's.
	if pid, err := os.Readlink("/proc/self"); err == nil && hostPath == "/proc/self/exe" {
		hostPath = "/proc/" + pid + "/exe"
	}
	if err := i.AddHostFile(path, hostPath); err != nil {
		return err
	}
	libraries, err := Libraries(hostPath)
	for _, library := range libraries {
		if err := i.AddHostFile(library, library); err != nil {
			return err
		}
	}
	return i.keep(err)
}

// Libraries lists the files that a program needs in order to start. A static one has none.
func Libraries(hostPath string) ([]string, error) {
	if dynamic, err := HasInterpreter(hostPath, ""); err != nil || !dynamic {
		return nil, err
	}
	libraries, err := ldd.List(hostPath)
	if err != nil {
		return nil, fmt.Errorf("list the libraries of %s (install them, or link it statically): %w", hostPath, err)
	}
	// Without its cache the interpreter would miss libraries outside its built-in folders.
	const cache = "/etc/ld.so.cache"
	if _, err := os.Stat(cache); err == nil {
		libraries = append(libraries, cache)
	}
	return libraries, nil
}

// AddModules adds kernel modules, which early.Setup loads in this order. They are decompressed
// here, because that is slow in a guest.
func (i *Image) AddModules(files []string) error {
	for _, file := range files {
		if slices.Contains(i.modules, file) {
			continue
		}
		data, err := decompress.Module(file)
		if err != nil {
			return i.keep(err)
		}
		name, _, _ := strings.Cut(filepath.Base(file), ".ko")
		packed := fmt.Sprintf("%s/%03d-%s.ko", early.ModuleDir, len(i.modules), name)
		if err := i.put(packed, &filetree.Node{Mode: unix.S_IFREG | 0o644, Data: data}); err != nil {
			return err
		}
		i.modules = append(i.modules, file)
	}
	return nil
}

// fromBase says whether the base has the node as it is, so that it need not be written again.
func (i *Image) fromBase(n *filetree.Node) bool { return i.inBase[n] == n.Mode }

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

func (i *Image) put(name string, n *filetree.Node) error { return i.keep(i.files.Put(name, n)) }
