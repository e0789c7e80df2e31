package ext4

import (
	"encoding/binary"
	"fmt"
	"path"
)

// largeFolder is the number of names from which a folder gets a hash index. debugfs reads all of another for each name that it adds.
const largeFolder = 1000

// folder is one that the writer fills.
type folder struct {
	inode           uint32
	names, children int
	// room is the number of bytes that are sure to be free, since "ln" extends only a folder with an index.
	room int
}

func (f *folder) isLarge() bool { return f.names >= largeFolder }

// openFolder prepares a folder that is empty. debugfs keeps up an index, but has no command to start one. So this writes a struct dx_root
// with one empty leaf: https://docs.kernel.org/filesystems/ext4/directory.html#hash-tree-directories
func (w *writer) openFolder(name string, f *folder, inode uint32) {
	const (
		infoAt, infoBytes, halfMD4, limit = 24, 8, 1, (blockSize - 32) / 8
		extentsAndIndex                   = 0x80000 | 0x1000
	)
	f.inode, f.room = inode, blockSize-entryBytes(".")-entryBytes("..")
	if f.isLarge() {
		w.do(name, "expand_dir <%d>", inode)
		w.patch(name, inode, infoAt, []byte{0, 0, 0, 0, halfMD4, infoBytes, 0, 0, limit & 0xff, limit >> 8, 1, 0, 1, 0, 0, 0})
		w.do(name, "sif <%d> flags %#x", inode, extentsAndIndex)
	}
}

// patch changes bytes in a folder's first block.
func (w *writer) patch(name string, inode uint32, at int, data []byte) {
	for i, value := range data {
		w.do(name, "zap_block -f <%d> -o %d -l 1 -p %d 0", inode, at+i, value)
	}
}

// link gives an inode a name, without the search of its folder that each other command makes.
func (w *writer) link(name string, inode uint32, parent *folder) {
	need := entryBytes(path.Base(name))
	if parent.room < need && !parent.isLarge() {
		w.do(name, "expand_dir <%d>", parent.inode)
		parent.room = blockSize
	}
	parent.room -= need
	// It first looks for "<INODE>" as a name in the working directory.
	w.enter(name, nurseryInode)
	w.do(name, "ln <%d> %s", inode, quote(fmt.Sprintf("<%d>/%s", parent.inode, path.Base(name))))
}

// adopt completes the move of a folder out of the nursery.
func (w *writer) adopt(name string, inode uint32, parent *folder) {
	const dotDotAt = 12
	w.patch(name, inode, dotDotAt, binary.LittleEndian.AppendUint32(nil, parent.inode))
	w.do(name, "sif <%d> links_count 2", nurseryInode)
}

// closeFolder counts the ".." of each child.
func (w *writer) closeFolder(name string, f *folder) {
	links := 2 + f.children
	if links > maxLinks {
		// With dir_nlink, this stands for any number.
		links = 1
	}
	w.do(name, "sif <%d> links_count %d", f.inode, links)
}
