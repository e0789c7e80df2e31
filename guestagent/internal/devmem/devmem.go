// Package devmem shows a guest's physical memory.
package devmem

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Map returns a live, read-only view, which lasts as long as the process.
func Map(address uint64, size int) ([]byte, error) {
	memory, err := os.Open("/dev/mem")
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	offset := address % uint64(os.Getpagesize())
	pages, err := unix.Mmap(int(memory.Fd()), int64(address-offset), int(offset)+size, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("%#x of /dev/mem: %w", address, err)
	}
	return pages[offset:], nil
}
