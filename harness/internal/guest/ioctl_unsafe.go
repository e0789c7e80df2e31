package guest

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

func ioctl(file *os.File, request uintptr, argument []byte) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), request, uintptr(unsafe.Pointer(&argument[0]))); errno != 0 {
		return errno
	}
	return nil
}
