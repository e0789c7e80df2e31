package probe

import (
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/x86"
)

// holdUnpreempted waits for every thread to arrive, and only then takes a busy one's VP. That starves the
// threads of Go's runtime, so from its arrival on, none of ours may call into the scheduler: the caller has
// blocked signals, and nothing here checks the stack.
//
//go:nosplit
//go:norace
func holdUnpreempted(arriving *atomic.Int32, holding *x86.Holding, busy bool) (errno syscall.Errno) {
	for arriving.Add(-1); arriving.Load() > 0; {
		_, _, _ = syscall.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	highest, normal := int32(99), int32(0)
	if busy {
		if _, _, errno = syscall.RawSyscall(unix.SYS_SCHED_SETSCHEDULER, 0, unix.SCHED_FIFO, uintptr(unsafe.Pointer(&highest))); errno != 0 {
			return errno
		}
	}
	x86.Hold(holding)
	_, _, errno = syscall.RawSyscall(unix.SYS_SCHED_SETSCHEDULER, 0, unix.SCHED_NORMAL, uintptr(unsafe.Pointer(&normal)))
	return errno
}

// ARCH_SET_GS and ARCH_GET_GS. See https://man7.org/linux/man-pages/man2/arch_prctl.2.html.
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
