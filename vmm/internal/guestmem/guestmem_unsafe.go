package guestmem

import (
	"errors"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Word views the first four bytes of a slice of RAM as a word that a running guest shares.
func Word(ram []byte) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer((*[4]byte)(ram)))
}

func hostAddress(mapping []byte) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(mapping)))
}

// mapAligned maps at a multiple of hugePageSize, without which a guest gets no huge page. Unmapping reserved
// frees data too.
func mapAligned(fd, size, flags int) (data, reserved []byte, err error) {
	reserved, err = unix.Mmap(-1, 0, size+hugePageSize, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, nil, err
	}
	data = reserved[-hostAddress(reserved)%hugePageSize:][:size:size]
	if _, err := unix.MmapPtr(fd, 0, unsafe.Pointer(&data[0]), uintptr(size), unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_FIXED); err != nil {
		return nil, nil, errors.Join(err, unix.Munmap(reserved))
	}
	return data, reserved, nil
}
