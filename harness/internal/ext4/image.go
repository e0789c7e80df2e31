package ext4

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"path/filepath"
	"time"

	"github.com/clonecheck/clonecheck/internal/sparse"
)

// The place of the superblock.
const (
	SuperblockAt   = 1024
	SuperblockSize = 1024
)

// Image is a file system that a guest can mount once it has a writable layer.
type Image struct {
	// Path may be a symbolic link to the user's own file.
	Path string
	// Bytes is the size of the file system, which the file may exceed.
	Bytes      int64
	Superblock []byte

	blockSize int64
	modified  time.Time
}

// superblock has fields of https://docs.kernel.org/filesystems/ext4/super.html.
type superblock struct {
	bytes, blockSize            int64
	needsRecovery, onlyReadable bool
}

// parseSuperblock takes the start of a file.
func parseSuperblock(head []byte) (s superblock, ok bool) {
	const (
		blocksLow, logBlockSize, magic, revision, incompat, roCompat, blocksHigh = 0x4, 0x18, 0x38, 0x4c, 0x60, 0x64, 0x150
		incompatRecover, incompat64Bit                                           = 0x4, 0x80
		roCompatReadOnly, roCompatSharedBlocks                                   = 0x1000, 0x4000
	)
	if len(head) < SuperblockAt+SuperblockSize {
		return s, false
	}
	field := func(at int) uint64 { return uint64(binary.LittleEndian.Uint32(head[SuperblockAt+at:])) }
	blocks, shift := field(blocksLow), 10+field(logBlockSize)
	if field(incompat)&incompat64Bit != 0 {
		blocks |= field(blocksHigh) << 32
	}
	if field(magic)&0xffff != 0xef53 || field(revision) > 1 || shift > 16 || blocks == 0 || bits.Len64(blocks)+int(shift) > 62 {
		return s, false
	}
	return superblock{
		bytes: int64(blocks << shift), blockSize: 1 << shift,
		needsRecovery: field(incompat)&incompatRecover != 0, onlyReadable: field(roCompat)&(roCompatReadOnly|roCompatSharedBlocks) != 0,
	}, true
}

// SizeOf returns the bytes of the ext2, ext3 or ext4 file system that a file starts with, or zero.
func SizeOf(head []byte) int64 {
	super, _ := parseSuperblock(head)
	return super.bytes
}

// CheckUnchanged fails if the file was written since it was opened, as by a VM that runs from it. Guests then saw a torn file system.
func (i *Image) CheckUnchanged() error {
	if info, err := os.Stat(i.Path); err != nil || !info.ModTime().Equal(i.modified) {
		return errors.New("the image changed during the audit; audit a copy that nothing else uses")
	}
	return nil
}

// Open checks an image or a block device, which it only reads. The Image needs the folder that this makes in scratch.
func Open(ctx context.Context, path, scratch string) (*Image, error) {
	dir, err := os.MkdirTemp(scratch, "disk-")
	if err != nil {
		return nil, err
	}
	// Another process could not follow /dev/stdin.
	if path, err = filepath.EvalSymlinks(path); err == nil {
		path, err = filepath.Abs(path)
	}
	if err == nil {
		err = os.Symlink(path, filepath.Join(dir, imageName))
	}
	if err != nil {
		return nil, err
	}
	image, super, err := describe(dir)
	if err != nil || !super.needsRecovery {
		return image, err
	}
	// The guest would replay the journal, and have files that List has not seen.
	if err = os.Remove(image.Path); err == nil {
		err = copyImage(ctx, path, image.Path)
	}
	if err == nil {
		_, err = run(ctx, dir, 1, "e2fsck", "-p", "-E", "journal_only", imageName)
	}
	if err != nil {
		return nil, fmt.Errorf("replaying its journal in a copy: %w", err)
	}
	image, _, err = describe(dir)
	return image, err
}

func copyImage(ctx context.Context, from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return sparse.Save(ctx, to, source)
}

func describe(dir string) (_ *Image, super superblock, _ error) {
	file, err := os.Open(filepath.Join(dir, imageName))
	if err != nil {
		return nil, super, err
	}
	defer file.Close()
	head := make([]byte, SuperblockAt+SuperblockSize)
	_, readErr := file.ReadAt(head, 0)
	size, err := file.Seek(0, io.SeekEnd)
	info, statErr := file.Stat()
	if err := errors.Join(readErr, err, statErr); err != nil {
		return nil, super, err
	}
	super, ok := parseSuperblock(head)
	switch {
	case !ok:
		err = errors.New("it has no ext4 superblock")
	case size < super.bytes:
		err = fmt.Errorf("it is cut short: its ext4 file system has %d bytes, and the file %d", super.bytes, size)
	case super.blockSize > 4096:
		err = fmt.Errorf("its ext4 file system has blocks of %d bytes, and the guest mounts none above 4096", super.blockSize)
	case super.onlyReadable:
		err = errors.New("its ext4 file system has the feature read-only or shared_blocks, so no guest can write to it; " +
			"on a copy, run `tune2fs -O ^read-only` or `e2fsck -E unshare_blocks`")
	}
	if err != nil {
		return nil, super, err
	}
	return &Image{Path: file.Name(), Bytes: super.bytes, Superblock: head[SuperblockAt:], blockSize: super.blockSize, modified: info.ModTime()}, super, nil
}
