package observer

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// syscallInfo is struct ptrace_syscall_info. See https://man7.org/linux/man-pages/man2/ptrace.2.html.
type syscallInfo struct {
	_, arch uint32
	_       [2]uint64
	// value is the call's number at a seccomp stop, and its result at a syscall-exit stop.
	value int64
	args  [6]uint64
}

func (t thread) syscall() (info syscallInfo, _ error) {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(t), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	if errno != 0 {
		return info, os.NewSyscallError("PTRACE_GET_SYSCALL_INFO", errno)
	}
	return info, nil
}
