package model

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// userMemory returns the caller's memory at an address that came as an integer, or nil if it is not
// mapped. The race detector rejects an address in Go's heap, as it should.
func userMemory(address uint64, size int) []byte {
	start := address &^ (page - 1)
	if _, _, errno := unix.Syscall(unix.SYS_MSYNC, uintptr(start), uintptr(address-start)+uintptr(size), unix.MS_ASYNC); errno != 0 {
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), size)
}
