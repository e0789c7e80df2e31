// Package filetree is a file system as a list: names, attributes, and where each file's contents lie on the
// host. It is filled from folders, tar files and the layers of container images, and knows no output format.
package filetree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// Linux's own limits: the links in one path, the bytes of one name, and those of a path with its NUL.
const maxSymlinks, maxName, maxPath = 40, 255, 4096

// Extent is a part of a host file.
type Extent struct {
	Path         string
	Offset, Size int64
}

// Node is an inode. Hard links share one.
type Node struct {
	// Mode is st_mode, with the file's type.
	Mode, UID, GID, Major, Minor uint32
	// ModTime is in seconds since 1970.
	ModTime int64
	Xattrs  map[string]string
	// The contents are Data, or else OnHost. Those of a symbolic link are its target, in Data.
	Data   []byte
	OnHost Extent
	// Runs, unless it is nil, takes the place of OnHost.Offset for contents that are not in one piece.
	Runs []Run
	// Implied marks a parent folder that nobody added by name.
	Implied bool

	children map[string]*Node
}

// Symlink returns a symbolic link.
func Symlink(target string) *Node { return &Node{Mode: unix.S_IFLNK | 0o777, Data: []byte(target)} }

// Is says whether the node, which may be nil, has a type such as unix.S_IFDIR.
func (n *Node) Is(fileType uint32) bool { return n != nil && n.Mode&unix.S_IFMT == fileType }

// Size is the length of the contents.
func (n *Node) Size() int64 { return int64(len(n.Data)) + n.OnHost.Size }

// Read calls use with the contents.
func (n *Node) Read(use func(*io.SectionReader) error) error {
	if n.OnHost.Size == 0 {
		return use(io.NewSectionReader(bytes.NewReader(n.Data), 0, n.Size()))
	}
	file, err := os.Open(n.OnHost.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	if n.Runs != nil {
		return use(io.NewSectionReader(scattered{file, n.Runs}, 0, n.OnHost.Size))
	}
	return use(io.NewSectionReader(file, n.OnHost.Offset, n.OnHost.Size))
}

// Tree is a root folder. Symbolic links among a path's parents are followed within it, as after chroot.
type Tree struct {
	root *Node
	// used counts all that was ever added, since that is what reading has cost.
	used, limit Limit
}

// Limit bounds the bytes of contents and the names that a tree takes. A zero field is no bound.
type Limit struct {
	Bytes int64
	Names int
}

// New returns an empty tree.
func New(limit Limit) *Tree { return &Tree{root: &Node{Mode: unix.S_IFDIR | 0o755}, limit: limit} }

func (t *Tree) charge(size int64, names int) error {
	if t.limit.Bytes > 0 && size > t.limit.Bytes-t.used.Bytes {
		return tooLarge(t.limit.Bytes)
	}
	t.used.Bytes, t.used.Names = t.used.Bytes+size, t.used.Names+names
	if t.limit.Names > 0 && t.used.Names > t.limit.Names {
		return fmt.Errorf("the files pass the limit of %d names", t.limit.Names)
	}
	return nil
}

func tooLarge(limit int64) error {
	return fmt.Errorf("the files pass the limit of %s", humanize.IBytes(uint64(limit)))
}

// Put gives a node a name, and makes the folders on the way. A folder that is there keeps what it holds, and takes
// the attributes of a new folder. Anything else is replaced.
func (t *Tree) Put(name string, n *Node) error {
	if strings.ContainsRune(name, 0) || len(name) >= maxPath {
		return fmt.Errorf("%.100q is not a valid path", name)
	}
	at, err := t.find(name, makeParents)
	if err != nil {
		return err
	}
	old := at.node()
	switch {
	case n.Is(unix.S_IFDIR) && old.Is(unix.S_IFDIR):
		children := old.children
		*old = *n
		old.children = children
	case old == t.root:
		return errors.New("only a folder can be the root")
	case n.Is(unix.S_IFDIR):
		folder := *n
		folder.children = nil
		at.set(&folder)
	default:
		at.set(n)
	}
	return nil
}

// Add is Put for a name that counts towards the limit.
func (t *Tree) Add(name string, n *Node) error {
	if err := t.charge(0, 1); err != nil {
		return err
	}
	return t.Put(name, n)
}

// MakeFolder is mkdir -p, which also makes what a dangling link leads to.
func (t *Tree) MakeFolder(name string) error {
	_, err := t.find(path.Join("/", name, "child"), makeParents|followLast)
	return err
}

// Stat returns the node that name leads to, or nil.
func (t *Tree) Stat(name string) *Node {
	at, _ := t.find(name, followLast) // A path that cannot be followed leads to nothing.
	return at.node()
}

// Head returns the start of a regular file, or nothing.
func (t *Tree) Head(name string, limit int64) (head []byte) {
	if n := t.Stat(name); n.Is(unix.S_IFREG) {
		_ = n.Read(func(contents *io.SectionReader) (err error) {
			head, err = io.ReadAll(io.LimitReader(contents, limit))
			return err
		})
	}
	return head
}

// place is a name in a folder. The name "" stands for the folder itself, and the zero place for nowhere.
type place struct {
	folder *Node
	name   string
}

func (p place) node() *Node {
	if p.name == "" {
		return p.folder
	}
	return p.folder.children[p.name]
}

func (p place) set(n *Node) {
	if p.folder.children == nil {
		p.folder.children = map[string]*Node{}
	}
	// A part of a path would keep all of it in memory.
	p.folder.children[strings.Clone(p.name)] = n
}

func (p place) remove() {
	if p.folder != nil {
		delete(p.folder.children, p.name)
	}
}

type findFlags int

const (
	makeParents findFlags = 1 << iota
	followLast
)

// find resolves a path as path_resolution(7) says. No ".." leaves the root.
func (t *Tree) find(name string, flags findFlags) (place, error) {
	pending, trail := strings.Split(path.Clean("/"+name), "/"), []*Node{t.root}
	for links := 0; len(pending) > 0; {
		at := place{trail[len(trail)-1], pending[0]}
		pending = pending[1:]
		switch n, last := at.node(), len(pending) == 0; {
		case at.name == "" || at.name == ".":
		case at.name == "..":
			trail = trail[:max(1, len(trail)-1)]
		case len(at.name) > maxName:
			return place{}, fmt.Errorf("%.100q has a part of more than %d bytes", name, maxName)
		case n.Is(unix.S_IFLNK) && (!last || flags&followLast != 0):
			if links++; links > maxSymlinks {
				return place{}, fmt.Errorf("%s lies behind a loop of symbolic links", name)
			}
			if path.IsAbs(string(n.Data)) {
				trail = trail[:1]
			}
			pending = append(strings.Split(string(n.Data), "/"), pending...)
		case last:
			return at, nil
		case n.Is(unix.S_IFDIR):
			trail = append(trail, n)
		case flags&makeParents == 0:
			return place{}, nil
		case n != nil:
			return place{}, fmt.Errorf("%s is not a folder", at.name)
		default:
			if err := t.charge(0, 1); err != nil {
				return place{}, err
			}
			n = &Node{Mode: unix.S_IFDIR | 0o755, Implied: true}
			at.set(n)
			trail = append(trail, n)
		}
	}
	return place{folder: trail[len(trail)-1]}, nil
}

// All yields each absolute name but the root's, always in the same order, and a folder before what it holds.
func (t *Tree) All(yield func(name string, n *Node) bool) { t.root.walk("", yield) }

func (n *Node) walk(dir string, yield func(string, *Node) bool) bool {
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		child, name := n.children[name], dir+"/"+name
		if !yield(name, child) || len(child.children) > 0 && !child.walk(name, yield) {
			return false
		}
	}
	return true
}

// EachFile visits each regular file once, with all of its absolute names.
func (t *Tree) EachFile(visit func(names []string, contents *io.SectionReader) error) error {
	var files []*Node
	names := map[*Node][]string{}
	for name, n := range t.All {
		if n.Is(unix.S_IFREG) {
			if names[n] = append(names[n], name); len(names[n]) == 1 {
				files = append(files, n)
			}
		}
	}
	for _, n := range files {
		if err := n.Read(func(contents *io.SectionReader) error { return visit(names[n], contents) }); err != nil {
			return err
		}
	}
	return nil
}
