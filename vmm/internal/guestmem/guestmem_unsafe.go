package guestmem

import (
	"sync/atomic"
	"unsafe"
)

// Word views the first four bytes of a slice of RAM as a word that a running guest shares.
func Word(ram []byte) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer((*[4]byte)(ram)))
}

func hostAddress(mapping []byte) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(mapping)))
}
