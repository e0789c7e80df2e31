package initramfs

import "github.com/clonecheck/clonecheck/initramfs/filetree"

// usualRatio estimates what a base unpacks to, if its compression is one that only the kernel reads.
const usualRatio = 4

// Size is an estimate, in bytes.
type Size struct {
	// Packed is the image's file, and Unpacked the RAM that its contents take in the guest.
	Packed, Unpacked uint64
}

// Size estimates the image without writing it.
func (i *Image) Size() Size {
	const header = 128
	size, counted := i.baseSize, map[*filetree.Node]bool{}
	for name, n := range i.files.All {
		if i.fromBase(n) {
			continue
		}
		size.Packed += header + uint64(len(name))
		if !counted[n] {
			counted[n] = true
			size.Packed += uint64(n.Size())
			// tmpfs allows as many inodes as pages, and each takes about 1 KiB.
			size.Unpacked += inPages(max(uint64(n.Size()), 1)) + 1<<10
		}
	}
	return size
}

func inPages(bytes uint64) uint64 {
	const page = 4096
	return (bytes + page - 1) &^ (page - 1)
}
