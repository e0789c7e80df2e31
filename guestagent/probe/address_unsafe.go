package probe

import "unsafe"

// addressOf is for memory from mmap, which never moves.
func addressOf(mapped []byte) uint64 { return uint64(uintptr(unsafe.Pointer(&mapped[0]))) }
