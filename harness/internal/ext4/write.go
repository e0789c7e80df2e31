package ext4

import (
	"cmp"
	"context"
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
	// lostAndFound is the last inode that mke2fs uses. debugfs then takes the next free one each time.
	lostAndFound = 11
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
	// names counts those of each node. inodes has the nodes that have several, and the folders.
	names     map[*filetree.Node]int
	inodes    map[*filetree.Node]uint32
	lastInode uint32
	// folder is debugfs's working directory.
	folder uint32
	// room has the bytes that are sure to be free in each folder, for "ln", which does not extend one.
	room        map[uint32]int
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
		ctx: ctx, dir: dir, names: map[*filetree.Node]int{}, inodes: map[*filetree.Node]uint32{}, lastInode: lostAndFound - 1,
		room: map[uint32]int{}, stagedBytes: semaphore.NewWeighted(maxStaged),
	}
	for _, n := range files.All {
		w.names[n]++
	}
	if err := format(ctx, dir, files, w.names); err != nil {
		return nil, err
	}
	root := files.Stat("/")
	w.inodes[root] = rootInode
	w.do("/", "rmdir lost+found")
	w.setAttributes("/", root, rootInode)
	for name, n := range files.All {
		if w.failed() {
			break
		}
		w.add(name, n, w.inodes[files.Stat(path.Dir(name))])
	}
	if w.closeSession(); w.err != nil {
		return nil, w.err
	}
	image, _, err := describe(dir)
	return image, err
}

func (w *writer) failed() bool { return w.err != nil || w.session != nil && w.session.ctx.Err() != nil }

func (w *writer) fail(name string, err error) {
	if err != nil && w.err == nil {
		w.err = fmt.Errorf("at %.200q: %w", name, err)
	}
}

func (w *writer) closeSession() {
	if w.session != nil {
		w.err = cmp.Or(w.session.close(), w.err)
	}
	w.session, w.folder = nil, 0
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

func (w *writer) add(name string, n *filetree.Node, parent uint32) {
	base := path.Base(name)
	if inode, known := w.inodes[n]; known {
		w.link(name, inode, parent)
		return
	}
	if w.names[n] > maxLinks {
		w.fail(name, fmt.Errorf("it has %d hard links, and ext4 allows %d", w.names[n], maxLinks))
	}
	w.lastInode++
	inode := w.lastInode
	if n.Is(unix.S_IFDIR) || w.names[n] > 1 {
		w.inodes[n] = inode
	}
	if n.Is(unix.S_IFDIR) {
		w.room[inode] = blockSize - entryBytes(".") - entryBytes("..")
	}
	if fitsOnALine(base) {
		w.create(name, base, n, inode, parent)
	} else {
		// mknod takes no path, and a debugfs of its own has no other working directory than the root.
		temporary := fmt.Sprint(".clonecheck-", inode)
		w.create(name, temporary, n, inode, parent)
		w.link(name, inode, parent)
		w.do(name, "unlink <%d>/%s", parent, temporary)
	}
	w.setAttributes(name, n, inode)
}

func (w *writer) link(name string, inode, parent uint32) {
	need := entryBytes(path.Base(name))
	if w.room[parent] < need {
		w.do(name, "expand_dir <%d>", parent)
		w.room[parent] = blockSize
	}
	w.room[parent] -= need
	w.do(name, "ln <%d> %s", inode, quote(fmt.Sprintf("<%d>/%s", parent, path.Base(name))))
}

// create makes a node under the name base in its parent.
func (w *writer) create(name, base string, n *filetree.Node, inode, parent uint32) {
	if w.folder != parent {
		w.do(name, "cd <%d>", parent)
		w.folder = parent
	}
	w.room[parent] -= entryBytes(base)
	var line string
	release := func() error { return nil }
	switch n.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		line = "mkdir " + quote(base)
	case unix.S_IFLNK:
		if line = "symlink " + quote(base) + " " + quote(string(n.Data)); !fitsOnALine(line) {
			line = "symlink " + quote(path.Dir(name)+"/"+base) + " " + quote(string(n.Data))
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
