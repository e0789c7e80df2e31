package ext4

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/initramfs/filetree"
	"github.com/clonecheck/clonecheck/internal/sparse"
)

const (
	// nurseryInode is the first that is not reserved. debugfs takes the next free one each time.
	nurseryInode = 11
	// maxLinks is EXT4_LINK_MAX.
	maxLinks = 65000
	// maxStaged bounds the bytes of the files that wait for debugfs, unless one is larger.
	maxStaged = 64 << 20
)

// writer fills an empty file system through debugfs. mke2fs -d would need all files unpacked, and root for their owners
// and devices.
type writer struct {
	ctx context.Context
	dir string
	*session
	// names counts those of each node, and inodes has the nodes with several.
	names     map[*filetree.Node]int
	inodes    map[*filetree.Node]uint32
	folders   map[string]*folder
	lastInode uint32
	// nursery is a folder of the writer's own. A node whose name is hard to give is made there, and then moved.
	nursery string
	// workingDir is debugfs's own.
	workingDir  uint32
	stagedFiles int
	stagedBytes *semaphore.Weighted
	err         error
}

// Write makes an image with next to no free space and no journal, in a new folder in scratch. No node may have Runs.
func Write(ctx context.Context, files *filetree.Tree, scratch string) (*Image, error) {
	dir, err := os.MkdirTemp(scratch, "disk-")
	if err != nil {
		return nil, err
	}
	w := &writer{
		ctx: ctx, dir: dir, names: map[*filetree.Node]int{}, inodes: map[*filetree.Node]uint32{}, folders: map[string]*folder{"/": {}},
		lastInode: nurseryInode, nursery: rand.Text(), stagedBytes: semaphore.NewWeighted(maxStaged),
	}
	for name, n := range files.All {
		parent := w.folders[path.Dir(name)]
		w.names[n]++
		if parent.names++; n.Is(unix.S_IFDIR) {
			w.folders[name] = &folder{}
			parent.children++
		}
	}
	if err := format(ctx, dir, files, w.names); err != nil {
		return nil, err
	}
	w.fill(files)
	if w.closeSession(); w.err != nil {
		return nil, w.err
	}
	image, _, err := describe(dir)
	return image, err
}

func (w *writer) fill(files *filetree.Tree) {
	w.do("/", "rmdir lost+found")
	w.openFolder("/", w.folders["/"], rootInode)
	w.folders["/"].room -= entryBytes(w.nursery)
	w.do("/", "mkdir %s", w.nursery)
	w.setAttributes("/", files.Stat("/"), rootInode)
	for name, n := range files.All {
		if w.failed() {
			return
		}
		w.add(name, n, w.folders[path.Dir(name)])
	}
	w.enter("/", rootInode)
	w.do("/", "rmdir %s", w.nursery)
	for name, f := range w.folders {
		w.closeFolder(name, f)
	}
}

func (w *writer) failed() bool { return w.err != nil || w.session != nil && w.session.ctx.Err() != nil }

func (w *writer) fail(name string, err error) {
	if err != nil && w.err == nil {
		w.err = fmt.Errorf("at %.200q: %w", name, err)
	}
}

func (w *writer) closeSession() {
	if w.session != nil {
		w.err = cmp.Or(w.close(), w.err)
	}
	w.session, w.workingDir = nil, 0
}

// submit runs a command that is about the file of a name. One that does not fit on a line gets a debugfs of its own.
func (w *writer) submit(name string, r request) {
	r = about(entry{name: name}, r)
	if !fitsOnALine(r.line) {
		if w.closeSession(); w.err == nil {
			said, err := run(w.ctx, w.dir, 0, "debugfs", "-w", "-R", r.line, imageName)
			w.err = cmp.Or(err, r.answered(afterBanner(said)))
		}
		return
	}
	if w.session == nil && w.err == nil {
		w.session, w.err = openSession(w.ctx, w.dir, "-w")
	}
	if w.err == nil {
		w.send(r)
	}
}

// do runs a command that says nothing if it works.
func (w *writer) do(name, format string, args ...any) {
	w.submit(name, request{line: fmt.Sprintf(format, args...), answered: complaint})
}

func (w *writer) enter(name string, folder uint32) {
	if w.workingDir != folder {
		w.do(name, "cd <%d>", folder)
		w.workingDir = folder
	}
}

func (w *writer) add(name string, n *filetree.Node, parent *folder) {
	if inode, known := w.inodes[n]; known {
		w.link(name, inode, parent)
		return
	}
	w.lastInode++
	inode, base := w.lastInode, path.Base(name)
	if w.names[n] > maxLinks {
		w.fail(name, fmt.Errorf("it has %d hard links, and ext4 allows %d", w.names[n], maxLinks))
	} else if w.names[n] > 1 {
		w.inodes[n] = inode
	}
	moved := parent.isLarge() || !fitsOnALine(base) || n.Is(unix.S_IFLNK) && !fitsOnALine(symlinkLine(base, n))
	if moved {
		w.create(name, "new", n, inode, nurseryInode)
		w.link(name, inode, parent)
		w.do(name, "unlink <%d>/new", nurseryInode)
	} else {
		w.create(name, base, n, inode, parent.inode)
		parent.room -= entryBytes(base)
	}
	if n.Is(unix.S_IFDIR) {
		if moved {
			w.adopt(name, inode, parent)
		}
		w.openFolder(name, w.folders[name], inode)
	}
	w.setAttributes(name, n, inode)
}

func symlinkLine(name string, n *filetree.Node) string {
	return "symlink " + quote(name) + " " + quote(string(n.Data))
}

// create makes a node under the name base in a folder.
func (w *writer) create(name, base string, n *filetree.Node, inode, parent uint32) {
	w.enter(name, parent)
	var line string
	release := func() error { return nil }
	switch n.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		line = "mkdir " + quote(base)
	case unix.S_IFLNK:
		if line = symlinkLine(base, n); !fitsOnALine(line) {
			// A debugfs of its own starts in the root.
			line = symlinkLine(w.nursery+"/"+base, n)
		}
	case unix.S_IFIFO:
		line = "mknod " + quote(base) + " p"
	case unix.S_IFCHR:
		line = fmt.Sprintf("mknod %s c %d %d", quote(base), n.Major, n.Minor)
	case unix.S_IFBLK:
		line = fmt.Sprintf("mknod %s b %d %d", quote(base), n.Major, n.Minor)
	default:
		var source string
		source, release = w.stage(name, n)
		line = "write " + source + " " + quote(base)
	}
	w.submit(name, request{line: line, answered: func(answer []byte) error {
		// Only some commands print this.
		rest := strings.Replace(string(answer), fmt.Sprintf("Allocated inode: %d\n", inode), "", 1)
		return errors.Join(complaint([]byte(rest)), release())
	}})
}

func (w *writer) setAttributes(name string, n *filetree.Node, inode uint32) {
	w.do(name, "sif <%d> mode %#o", inode, n.Mode)
	w.do(name, "sif <%d> mtime @%d", inode, min(max(n.ModTime, 0), math.MaxUint32))
	if n.UID != 0 {
		w.do(name, "sif <%d> uid %d", inode, n.UID)
	}
	if n.GID != 0 {
		w.do(name, "sif <%d> gid %d", inode, n.GID)
	}
	if w.names[n] > 1 {
		w.do(name, "sif <%d> links_count %d", inode, w.names[n])
	}
	for _, attribute := range slices.Sorted(maps.Keys(n.Xattrs)) {
		if !isKept(n, attribute) {
			continue
		}
		// ea_set would cut it in silence.
		if len(n.Xattrs[attribute]) >= blockSize {
			w.fail(name, fmt.Errorf("its attribute %q has %d bytes, and ext4 holds less than %d", attribute, len(n.Xattrs[attribute]), blockSize))
		}
		value, release := w.stage(name, &filetree.Node{Data: []byte(n.Xattrs[attribute])})
		w.submit(name, request{line: fmt.Sprintf("ea_set -f %s <%d> %s", value, inode, quote(attribute)), answered: func(answer []byte) error {
			return errors.Join(complaint(answer), release())
		}})
	}
}

// isKept leaves out the labels of the builder's security module, and trusted.*, which no container can see.
func isKept(n *filetree.Node, attribute string) bool {
	return (n.Is(unix.S_IFREG) || n.Is(unix.S_IFDIR)) &&
		(attribute == "security.capability" || strings.HasPrefix(attribute, "system.posix_acl_") || strings.HasPrefix(attribute, "user."))
}

// stage gives a node's contents a file of their own in debugfs's folder, until release is called.
func (w *writer) stage(name string, n *filetree.Node) (file string, release func() error) {
	if n.Size() == 0 {
		return os.DevNull, func() error { return nil }
	}
	weight := min(n.Size(), maxStaged)
	if ctx := w.ctx; w.err == nil {
		if w.session != nil {
			ctx = w.session.ctx
		}
		w.err = w.stagedBytes.Acquire(ctx, weight)
	}
	w.stagedFiles++
	file = strconv.Itoa(w.stagedFiles)
	path := filepath.Join(w.dir, file)
	if w.err == nil {
		w.fail(name, extract(n, path))
	}
	return file, func() error {
		defer w.stagedBytes.Release(weight)
		return os.Remove(path)
	}
}

// extract makes a symbolic link, if the contents are all of a file of the host.
func extract(n *filetree.Node, path string) error {
	if n.OnHost.Size == 0 {
		return os.WriteFile(path, n.Data, 0o600)
	}
	from, err := os.Open(n.OnHost.Path)
	if err != nil {
		return err
	}
	defer from.Close()
	if info, err := from.Stat(); err == nil && info.Size() == n.OnHost.Size {
		whole, err := filepath.Abs(n.OnHost.Path)
		return cmp.Or(err, os.Symlink(whole, path))
	}
	to, err := os.Create(path)
	if err != nil {
		return err
	}
	err = eachData(from, n.OnHost, func(offset, size int64) error {
		_, fromErr := from.Seek(offset, io.SeekStart)
		_, err := to.Seek(offset-n.OnHost.Offset, io.SeekStart)
		if err = errors.Join(fromErr, err); err == nil {
			_, err = io.CopyN(to, from, size)
		}
		return err
	})
	return errors.Join(err, to.Truncate(n.OnHost.Size), to.Close())
}

// eachData visits the parts of an extent that are no holes. SEEK_HOLE may scan far beyond it, so a small one is taken whole.
func eachData(file *os.File, e filetree.Extent, visit func(offset, size int64) error) error {
	if e.Size <= smallFile {
		return visit(e.Offset, e.Size)
	}
	return sparse.Ranges(file, e.Offset, e.Offset+e.Size, visit)
}
