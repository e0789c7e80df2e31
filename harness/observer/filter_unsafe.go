package observer

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// installFilter makes each KVM ioctl of this thread's future children stop for their tracer, apart from the unseen
// requests. Filters that a VMM adds later apply as well, and the strictest answer wins.
func installFilter(unseen []uint32) error {
	const numberOffset, archOffset, secondArgumentOffset = 0, 4, 24
	const (
		load   = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		equals = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		answer = unix.BPF_RET | unix.BPF_K
	)
	allow := unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_ALLOW}
	filter := []unix.SockFilter{
		{Code: load, K: archOffset},
		{Code: equals, K: unix.AUDIT_ARCH_X86_64, Jt: 1}, allow,
		{Code: load, K: numberOffset},
		{Code: equals, K: unix.SYS_IOCTL, Jt: 1}, allow,
		{Code: load, K: secondArgumentOffset},
	}
	for _, request := range unseen {
		filter = append(filter, unix.SockFilter{Code: equals, K: request, Jf: 1}, allow)
	}
	filter = append(filter,
		unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: 0xff00},
		unix.SockFilter{Code: equals, K: kvmType << 8, Jt: 1}, allow,
		unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_TRACE})
	// A filter needs either this or root.
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("giving up new privileges: %w", err)
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return fmt.Errorf("installing a seccomp filter: %w", errno)
	}
	return nil
}
