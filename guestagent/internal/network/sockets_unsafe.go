package network

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// connectToNothing dissolves a connection with AF_UNSPEC, for which x/sys has no address. Its owner then gets ECONNRESET.
func connectToNothing(fd int) error {
	nothing := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nothing)), unsafe.Sizeof(nothing)); errno != 0 {
		return os.NewSyscallError("connect", errno)
	}
	return nil
}
