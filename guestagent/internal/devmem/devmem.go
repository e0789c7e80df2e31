// Package devmem shows a guest's physical memory.
package devmem

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Map returns a live, read-only view, which lasts as long as the process.
func Map(address uint64, size int) ([]byte, error) {
	return view(address, size, os.O_RDONLY, unix.PROT_READ)
}

// MapWritable is Map for a device's registers.
func MapWritable(address uint64, size int) ([]byte, error) {
	return view(address, size, os.O_RDWR, unix.PROT_READ|unix.PROT_WRITE)
}

func view(address uint64, size, mode, protection int) ([]byte, error) {
	memory, err := os.OpenFile("/dev/mem", mode, 0)
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	offset := address % uint64(os.Getpagesize())
	pages, err := unix.Mmap(int(memory.Fd()), int64(address-offset), int(offset)+size, protection, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("%#x of /dev/mem: %w", address, err)
	}
	return pages[offset:], nil
}
