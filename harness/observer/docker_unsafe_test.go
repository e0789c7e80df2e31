package observer

import (
	"os"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const asInDocker = "OBSERVER_TEST_AS_IN_DOCKER"

// forbidGetfd does what Docker's default seccomp profile does without CAP_SYS_PTRACE.
func forbidGetfd() {
	if os.Getenv(asInDocker) == "" {
		return
	}
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_PIDFD_GETFD, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	// If either call fails, the observer starts and the test fails.
	_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	_, _, _ = unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
}

func TestAHostThatForbidsPidfdGetfdCannotTrace(t *testing.T) {
	t.Setenv(asInDocker, "1")
	b := observe(t, Host{})
	require.EqualError(t, b.stop(), "exit status 3")
	assert.Contains(t, b.stderr.String(), errCannotTrace.Error())
	assert.Contains(t, b.stderr.String(), "SYS_PTRACE")
}
