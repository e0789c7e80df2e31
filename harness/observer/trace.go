package observer

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/seccomp"
)

// ioctl is a KVM call whose thread is stopped.
type ioctl struct {
	thread
	fd       int
	request  Request
	argument uint64
	// compat says that the call is not in the native ABI.
	compat bool
}

// verdict is what becomes of a call. The zero value lets it go unseen.
type verdict struct {
	// fail, unless it is zero, ends the call before KVM sees it.
	fail unix.Errno
	// after gets the call's result, a negated errno for a failure, and returns the one that the VMM is to see. A
	// thread that dies inside the call has the result -ESRCH.
	after func(result int64) int64
}

// tracer follows a process tree. Only the thread that attached may use ptrace, so one goroutine owns it.
type tracer struct {
	kvm *interposer
	// inCall holds verdict.after for each thread that is inside its call.
	inCall map[thread]func(int64) int64
}

// trace starts command under the filter. It calls ended, from another goroutine, when that process is gone.
func trace(command []string, kvm *interposer, ended func(error)) error {
	started := make(chan error)
	go func() {
		// The thread has the filter and the tracees, so it is never given back.
		runtime.LockOSThread()
		pid, err := startSeized(command, kvm.host.rules())
		if started <- err; err == nil {
			kvm.adapter = pid
			(&tracer{kvm, map[thread]func(int64) int64{}}).follow(pid, ended)
		}
	}()
	return <-started
}

func startSeized(command []string, rules []seccomp.Rule) (int, error) {
	// A filter needs either this or CAP_SYS_ADMIN.
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, fmt.Errorf("giving up new privileges: %w", err)
	}
	if _, err := seccomp.Install(rules, 0); err != nil {
		return 0, err
	}
	pid, err := syscall.ForkExec(command[0], command, &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Ptrace: true, Pdeathsig: unix.SIGKILL},
	})
	if err != nil {
		return 0, fmt.Errorf("starting %s under ptrace: %w", command[0], err)
	}
	// The child is now stopped before its first instruction. Only a seized tracee can still be stopped by a signal,
	// so it is let go into such a stop, and seized there.
	const options = unix.PTRACE_O_TRACESECCOMP | unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_EXITKILL |
		unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK
	stopped := func() error {
		_, _, err := wait(pid, unix.WUNTRACED)
		return err
	}
	return pid, errors.Join(stopped(), ptrace(unix.PTRACE_DETACH, pid, uintptr(unix.SIGSTOP)),
		stopped(), ptrace(unix.PTRACE_SEIZE, pid, options), unix.Kill(pid, unix.SIGCONT))
}

func ptrace(request, tid int, data uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), 0, data, 0, 0); errno != 0 {
		return fmt.Errorf("ptrace: %w", errno)
	}
	return nil
}

func wait(pid, options int) (tid int, status unix.WaitStatus, err error) {
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		tid, err = unix.Wait4(pid, &status, options|unix.WALL, nil)
	}
	return tid, status, err
}

// follow returns when no tracee is left.
func (t *tracer) follow(adapter int, ended func(error)) {
	for {
		tid, status, err := wait(-1, 0)
		if err != nil {
			return
		}
		if status.Stopped() {
			request, signal := t.stopped(thread(tid), status)
			_ = ptrace(request, tid, uintptr(signal)) // It fails only for a thread that has been killed meanwhile.
			continue
		}
		if after := t.inCall[thread(tid)]; after != nil {
			delete(t.inCall, thread(tid))
			after(-int64(unix.ESRCH))
		}
		if tid == adapter {
			ended(endingOf(status))
		}
	}
}

func endingOf(status unix.WaitStatus) error {
	switch {
	case status.Signaled():
		return fmt.Errorf("the adapter was ended by a signal: %v", status.Signal())
	case status.ExitStatus() != 0:
		return fmt.Errorf("the adapter ended with exit status %d", status.ExitStatus())
	}
	return nil
}

// stopped handles a stop, and returns the ptrace request and the signal with which the thread goes on.
func (t *tracer) stopped(tid thread, status unix.WaitStatus) (request int, signal unix.Signal) {
	const afterCall = unix.SIGTRAP | 0x80
	switch event := int(status) >> 16; {
	case event == unix.PTRACE_EVENT_SECCOMP:
		if t.enter(tid); t.inCall[tid] != nil {
			return unix.PTRACE_SYSCALL, 0
		}
	case status.StopSignal() == afterCall:
		t.leave(tid)
	case event == unix.PTRACE_EVENT_STOP && status.StopSignal() != unix.SIGTRAP:
		// The process was told to stop, and stays so until it is told to continue.
		return unix.PTRACE_LISTEN, 0
	case event == 0:
		return unix.PTRACE_CONT, status.StopSignal()
	}
	return unix.PTRACE_CONT, 0
}

func (t *tracer) enter(tid thread) {
	info, err := tid.syscall()
	if !t.ok(err) {
		return
	}
	number, compat := seccomp.Syscall{Number: uint32(info.value), Arch: info.arch}.Native()
	// A VMM's own filter may ask for a tracer too, so the call may be neither.
	var v verdict
	if call, onFile := fileCalls[number]; onFile && !compat {
		v = t.kvm.decideFile(tid, call, info.args)
	} else if number == unix.SYS_IOCTL && byte(info.args[1]>>8) == kvmType {
		v = t.kvm.decide(ioctl{tid, int(int32(info.args[0])), requestOf(uint32(info.args[1])), info.args[2], compat})
	}
	if v.fail != 0 {
		t.ok(tid.setResult(-int64(v.fail), true))
	} else if v.after != nil {
		t.inCall[tid] = v.after
	}
}

func (t *tracer) leave(tid thread) {
	after := t.inCall[tid]
	info, err := tid.syscall()
	if after == nil || !t.ok(err) {
		return
	}
	delete(t.inCall, tid)
	if result := after(info.value); result != info.value {
		t.ok(tid.setResult(result, false))
	}
}

// ok notes an error of ptrace, unless it is ESRCH: that thread has been killed.
func (t *tracer) ok(err error) bool {
	if err != nil && !errors.Is(err, unix.ESRCH) {
		t.kvm.mu.Lock()
		defer t.kvm.mu.Unlock()
		t.kvm.missed = cmp.Or(t.kvm.missed, fmt.Errorf("the observer could not follow a call: %w", err))
	}
	return err == nil
}
