package guest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness/internal/ext4"
	"github.com/clonecheck/clonecheck/internal/loop"
)

const (
	// packedDiskPath has the image, for a target that takes no disks.
	packedDiskPath = "/.clonecheck/root.ext4"
	// freeBytes are added to a file system that has less free.
	freeBytes = 2 << 30
	// chunkBytes is the unit that the layer copies. Linux splits each read there too.
	chunkBytes = 32 << 10
	sectorSize = 512
)

// diskPlan says how to mount the user's image. The root is the image's own ext4 on a block layer, and not an overlay file system, so
// renames, O_DIRECT and a container engine's overlays work as on the user's own disk.
type diskPlan struct {
	// Superblock tells the image from the disks that the user's settings add.
	Superblock []byte
	Bytes      int64
	// Packed says that the image is at packedDiskPath, and that the layer is to be in RAM.
	Packed bool
}

// layerBytes has room for every chunk of the extended image.
func (d diskPlan) layerBytes() int64 {
	return (d.Bytes + freeBytes + chunkBytes - 1) &^ (chunkBytes - 1)
}

// mount puts the image at rootPath.
func (d diskPlan) mount() error {
	open := d.openDisks
	if d.Packed {
		open = d.openLoops
	}
	base, layer, err := open()
	if err != nil {
		return err
	}
	defer base.Close()
	defer layer.Close()
	sectors, extended := d.Bytes/sectorSize, d.layerBytes()/sectorSize
	origin, err := mapDevice("clonecheck-image", unix.DM_READONLY_FLAG, segment{sectors, "linear", base.Name() + " 0"}, segment{extended - sectors, "zero", ""})
	if err != nil {
		return err
	}
	// "N" keeps the list of copied chunks in RAM, which each snapshot has: https://docs.kernel.org/admin-guide/device-mapper/snapshot.html
	root, err := mapDevice("clonecheck-root", 0, segment{extended, "snapshot", fmt.Sprintf("%s %s N %d", origin, layer.Name(), chunkBytes/sectorSize)})
	if err != nil {
		return err
	}
	// No write has to survive a crash, so the host is spared the flushes.
	err = errors.Join(os.MkdirAll(rootPath, 0o755), unix.Mount(root, rootPath, "ext4", unix.MS_LAZYTIME, "nobarrier,no_prefetch_block_bitmaps"))
	if err != nil {
		return fmt.Errorf("mounting the image: %w; check a copy of it with e2fsck, or give --kernel one that has its features", err)
	}
	if err := d.extend(); err != nil {
		// ext4 cannot extend one with errors, bigalloc or sparse_super2. It then has the space that it would have on the user's own disk.
		fmt.Fprintln(os.Stderr, "The image keeps its size:", err)
	}
	// The kernel would fill the layer with inode tables of zeros. With this option from the start, extend would.
	return os.NewSyscallError("remounting the image", unix.Mount("", rootPath, "", unix.MS_REMOUNT|unix.MS_LAZYTIME, "noinit_itable"))
}

func (d diskPlan) extend() error {
	var system unix.Statfs_t
	const freeInodes = 10_000
	if err := unix.Statfs(rootPath, &system); err != nil || int64(system.Bavail)*system.Bsize >= freeBytes && system.Ffree >= freeInodes {
		return err
	}
	root, err := os.Open(rootPath)
	if err != nil {
		return err
	}
	defer root.Close()
	return resize(root, uint64(d.layerBytes()/system.Bsize))
}

func (d diskPlan) openDisks() (base, layer *os.File, err error) {
	base, err = findDisk("the image", ext4.SuperblockAt, d.Superblock)
	if err == nil {
		layer, err = findDisk("the writable layer", probe.DiskRingBytes, []byte(probe.DiskLabel))
	}
	return base, layer, err
}

// findDisk goes by content, since each VMM has its own order.
func findDisk(what string, at int64, mark []byte) (*os.File, error) {
	names, _ := filepath.Glob("/dev/vd*") // The pattern is valid.
	for _, name := range names {
		disk, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		found := make([]byte, len(mark))
		if _, err := disk.ReadAt(found, at); err == nil && bytes.Equal(found, mark) {
			return disk, nil
		}
		disk.Close()
	}
	return nil, fmt.Errorf("none of the guest's %d virtio disks is %s", len(names), what)
}

func (d diskPlan) openLoops() (base, layer *os.File, err error) {
	memory, err := unix.MemfdCreate("layer", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, nil, os.NewSyscallError("memfd_create", err)
	}
	defer unix.Close(memory)
	if err := unix.Ftruncate(memory, d.layerBytes()); err != nil {
		return nil, nil, os.NewSyscallError("ftruncate", err)
	}
	if base, err = loop.Attach(packedDiskPath, os.O_RDONLY); err == nil {
		layer, err = loop.Attach(fmt.Sprint("/proc/self/fd/", memory), os.O_RDWR)
	}
	return base, layer, err
}
