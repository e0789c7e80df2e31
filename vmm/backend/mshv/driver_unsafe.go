package mshv

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

func (linux) Ioctl(fd int, request uint32, arg []byte) (int, error) {
	var pointer unsafe.Pointer
	if len(arg) > 0 {
		pointer = unsafe.Pointer(&arg[0])
	}
	result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(request), uintptr(pointer))
	if errno != 0 {
		return 0, errno
	}
	return int(result), nil
}

// addressOf is only for memory from mmap.
func addressOf(memory []byte) uint64 {
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(memory))))
}

// wordAt is for an aligned word of guest memory, which other VPs may be changing.
func wordAt(memory []byte) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer((*[8]byte)(memory)))
}
