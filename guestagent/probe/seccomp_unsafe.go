package probe

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// tracedCall is struct seccomp_notif.
type tracedCall struct {
	ID     uint64
	PID    uint32
	_      uint32
	Number uint32
	_      uint32
	_      uint64
	Args   [6]uint64
}

var (
	tracedSyscalls = map[uint32]Action{
		unix.SYS_CLOCK_SETTIME: SetWallClock,
		unix.SYS_SETTIMEOFDAY:  SetWallClock,
		unix.SYS_SETHOSTNAME:   SetHostname,
		unix.SYS_MOUNT:         Mount,
	}
	tracedIoctls = map[uint32]Action{
		unix.RNDADDENTROPY: AddEntropy,
		unix.RNDRESEEDCRNG: Rekey,
		preSnapshotRequest: PreSnapshotHook,
		postRestoreRequest: PostRestoreHook,
	}
)

func (c *tracedCall) action() Action {
	if c.Number == unix.SYS_IOCTL {
		return tracedIoctls[uint32(c.Args[1])]
	}
	return tracedSyscalls[c.Number]
}

// installFilter makes every thread of this process, and its descendants, wait at each traced call for
// whoever holds the returned descriptor.
func installFilter() (int, error) {
	const numberOffset, secondArgumentOffset = 0, 24
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	skipUnless := func(value uint32, skip int) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jf: uint8(skip)}
	}
	notify := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF}
	filter := []unix.SockFilter{load(numberOffset)}
	for number := range tracedSyscalls {
		filter = append(filter, skipUnless(number, 1), notify)
	}
	filter = append(filter, skipUnless(unix.SYS_IOCTL, 1+2*len(tracedIoctls)), load(secondArgumentOffset))
	for request := range tracedIoctls {
		filter = append(filter, skipUnless(request, 1), notify)
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})

	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_TSYNC |
		unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, fmt.Errorf("tracing the agent needs Linux 5.19 with CONFIG_SECCOMP_FILTER: %w", errno)
	}
	return int(listener), nil
}

func ioctl[T any](fd int, request uintptr, argument *T) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(argument))); errno != 0 {
		return errno
	}
	return nil
}

func receiveCall(listener int) (*tracedCall, error) {
	call := &tracedCall{}
	return call, ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, call)
}

// answerCall lets the kernel make the call, or ends it with result.
func answerCall(listener int, call *tracedCall, passOn bool, result error) error {
	// struct seccomp_notif_resp
	response := struct {
		ID    uint64
		Value int64
		Error int32
		Flags uint32
	}{ID: call.ID}
	if passOn {
		response.Flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	} else if result != nil {
		errno := unix.EIO
		errors.As(result, &errno)
		response.Error = -int32(errno)
	}
	return ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &response)
}
