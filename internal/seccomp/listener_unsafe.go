package seccomp

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Call is struct seccomp_notif. See https://man7.org/linux/man-pages/man2/seccomp_unotify.2.html.
type Call struct {
	ID uint64
	// TID is the calling thread.
	TID uint32
	_   uint32
	Syscall
	IP   uint64
	Args [6]uint64
}

// Listener is the descriptor at which a filter's calls wait.
type Listener int

// Notify returns a rule that stops a call for the listener.
func Notify(number uint32, tests ...Test) Rule {
	return Rule{Number: number, Tests: tests, Action: unix.SECCOMP_RET_USER_NOTIF}
}

// Listen puts a filter on every thread of this process, and so on its descendants.
func Listen(rules []Rule) (Listener, error) {
	listener, err := Install(rules, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_TSYNC|
		unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if err != nil {
		return 0, fmt.Errorf("tracing needs Linux 5.19 with CONFIG_SECCOMP_FILTER: %w", err)
	}
	return Listener(listener), nil
}

// Ioctl makes an ioctl whose argument is a pointer.
func Ioctl[T any](fd int, request uintptr, argument *T) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(argument))); errno != 0 {
		return errno
	}
	return nil
}

// Serve hands over each call, one at a time, until the listener fails.
func (l Listener) Serve(handle func(*Call)) error {
	for {
		call := &Call{}
		switch err := Ioctl(int(l), unix.SECCOMP_IOCTL_NOTIF_RECV, call); {
		case err == nil:
			handle(call)
		case !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT):
			return err
		}
	}
}

// response is struct seccomp_notif_resp.
type response struct {
	ID    uint64
	Value int64
	Error int32
	Flags uint32
}

// PassOn lets the kernel make the call.
func (l Listener) PassOn(call *Call) error {
	return Ioctl(int(l), unix.SECCOMP_IOCTL_NOTIF_SEND, &response{ID: call.ID, Flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
}

// Return ends the call with value, or with failure if that is not nil.
func (l Listener) Return(call *Call, value int, failure error) error {
	answer := response{ID: call.ID, Value: int64(value)}
	if failure != nil {
		errno := unix.EIO
		errors.As(failure, &errno)
		answer.Value, answer.Error = 0, -int32(errno)
	}
	return Ioctl(int(l), unix.SECCOMP_IOCTL_NOTIF_SEND, &answer)
}

// ReturnFile gives the caller a copy of fd under the number as, and ends the call with that number.
func (l Listener) ReturnFile(call *Call, fd, as int, closeOnExec bool) error {
	// struct seccomp_notif_addfd
	request := struct {
		ID                           uint64
		Flags, Source, As, FileFlags uint32
	}{ID: call.ID, Flags: unix.SECCOMP_ADDFD_FLAG_SETFD | unix.SECCOMP_ADDFD_FLAG_SEND, Source: uint32(fd), As: uint32(as)}
	if closeOnExec {
		request.FileFlags = unix.O_CLOEXEC
	}
	return Ioctl(int(l), unix.SECCOMP_IOCTL_NOTIF_ADDFD, &request)
}
