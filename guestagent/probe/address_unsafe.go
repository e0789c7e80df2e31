package probe

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// addressOf is for memory from mmap, which never moves.
func addressOf(mapped []byte) uint64 { return uint64(uintptr(unsafe.Pointer(&mapped[0]))) }

// The arch_prctl requests for the calling thread's GS base.
const (
	archSetGS = 0x1001
	archGetGS = 0x1004
)

func setGSBase(base uint64) error {
	if _, _, errno := unix.Syscall(unix.SYS_ARCH_PRCTL, archSetGS, uintptr(base), 0); errno != 0 {
		return os.NewSyscallError("arch_prctl", errno)
	}
	return nil
}

func gsBase() (base uint64, _ error) {
	if _, _, errno := unix.Syscall(unix.SYS_ARCH_PRCTL, archGetGS, uintptr(unsafe.Pointer(&base)), 0); errno != 0 {
		return 0, os.NewSyscallError("arch_prctl", errno)
	}
	return base, nil
}
