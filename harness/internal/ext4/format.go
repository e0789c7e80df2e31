package ext4

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/initramfs/filetree"
)

const (
	blockSize, inodeSize = 4096, 256
	groupBlocks          = 8 * blockSize
	// A guest that extends the file system gets as many inodes in each new group as the others have.
	leastGroupInodes, mostGroupInodes = 8192, 32000
	// smallFile is the size up to which a file is not searched for holes.
	smallFile = 1 << 20
)

// features are mkfs.ext4's usual ones, without the journal and the checksums, which would only slow a guest.
const features = "none,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super,large_file,huge_file,uninit_bg,dir_nlink,extra_isize"

// entryBytes is the size of a name's struct ext4_dir_entry_2.
func entryBytes(name string) int { return 8 + (len(name)+3)&^3 }

// format makes an empty file system that is large enough for the files, which has the nodes in nodes.
func format(ctx context.Context, dir string, files *filetree.Tree, nodes map[*filetree.Node]int) error {
	var nameBytes, blocks int64
	for name := range files.All {
		nameBytes += int64(entryBytes(path.Base(name)))
	}
	for n, names := range nodes {
		need, err := blocksOf(n)
		if err != nil {
			return err
		}
		// Each further name may cost its folder a block.
		blocks += need + int64(names-1)
	}
	inodes := int64(len(nodes)) + 64
	// The leaves of an index may be half empty.
	blocks += 3*nameBytes/blockSize + inodes*inodeSize/blockSize
	// The rest is for bitmaps and spare inodes, and for a last group that mke2fs drops as too small.
	blocks += blocks/40 + 4096
	if inodes > mostGroupInodes {
		blocks = max(blocks, (inodes/mostGroupInodes+1)*groupBlocks)
	}
	inodes = max(inodes, (blocks+groupBlocks-1)/groupBlocks*leastGroupInodes)

	image, err := os.OpenFile(filepath.Join(dir, imageName), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(image.Truncate(blocks*blockSize), image.Close()); err != nil {
		return err
	}
	_, err = run(ctx, dir, 0, "mke2fs", "-q", "-F", "-O", features, "-m", "0", "-E", "lazy_itable_init=1,nodiscard",
		"-b", fmt.Sprint(blockSize), "-I", fmt.Sprint(inodeSize), "-N", fmt.Sprint(inodes), imageName)
	return err
}

// blocksOf is the most that a node takes.
func blocksOf(n *filetree.Node) (blocks int64, _ error) {
	if len(n.Xattrs) > 0 {
		blocks++
	}
	const longestFastLink = 59
	switch {
	case n.Is(unix.S_IFDIR):
		return blocks + 1, nil
	case n.Is(unix.S_IFLNK) && n.Size() <= longestFastLink:
		return blocks, nil
	case n.OnHost.Size <= smallFile:
		return blocks + (n.Size()+blockSize-1)/blockSize, nil
	}
	file, err := os.Open(n.OnHost.Path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	// Data need not start on a block, and takes room in the tree of extents.
	err = eachData(file, n.OnHost, func(_, size int64) error {
		blocks += size/blockSize + 3
		return nil
	})
	return blocks, err
}
