package mutants

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapShared puts a shared mapping of file in the place of memory, which must itself be a mapping.
func mapShared(memory []byte, file *os.File) {
	_, _ = unix.MmapPtr(int(file.Fd()), 0, unsafe.Pointer(&memory[0]), uintptr(len(memory)),
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED)
}
