package seccomp

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Install puts a filter of the rules on the calling thread, and so on its descendants. Flags are
// SECCOMP_FILTER_FLAG values, and the result is that of seccomp(2).
func Install(rules []Rule, flags uintptr) (int, error) {
	filter, err := assemble(rules)
	if err != nil {
		return 0, fmt.Errorf("building a seccomp filter: %w", err)
	}
	// bpf.RawInstruction has the layout of struct sock_filter.
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: (*unix.SockFilter)(unsafe.Pointer(&filter[0]))}
	result, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, fmt.Errorf("installing a seccomp filter: %w", errno)
	}
	return int(result), nil
}
