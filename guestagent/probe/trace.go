package probe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/guestagent/repair"
	"github.com/clonecheck/clonecheck/initramfs/early"
	"github.com/clonecheck/clonecheck/internal/seccomp"
)

// Action is something that the agent, or a process of its, asked of the kernel.
type Action string

// The actions that are traced.
const (
	SetWallClock Action = "set-wall-clock"
	SetHostname  Action = "set-hostname"
	Mount        Action = "mount"
	AddEntropy   Action = "add-entropy"
	Rekey        Action = "rekey"
	// The probe's own hook, run for each kind of event.
	PreSnapshotHook Action = "pre-snapshot-hook"
	PostRestoreHook Action = "post-restore-hook"
)

// The probe's hook shows itself by an ioctl on no file, with one of these numbers.
const (
	preSnapshotRequest = 0x434301
	postRestoreRequest = 0x434302
)

// Event is one traced action.
type Event struct {
	Action Action
	// Seed is the bytes of AddEntropy. It must not reach a log.
	Seed []byte
	// Error is why AddEntropy or Rekey did not reach the kernel's generator, or the fault that was injected.
	Error string
	// Before is the guest at the moment of the call.
	Before View
}

// Fault is what to do to the next action of a kind.
type Fault struct {
	Action Action
	// Stall never answers the call. Otherwise it fails with EIO.
	Stall bool
	// Lasting does the same to each later action of the kind, so that a retry fails too.
	Lasting bool
}

type tracer struct {
	mu     sync.Mutex
	events []Event
	fault  Fault
}

// TakeTrace returns the events since it was last called.
var TakeTrace = define("take-trace", func(s *server, _ None) ([]Event, error) {
	s.tracer.mu.Lock()
	defer s.tracer.mu.Unlock()
	events := s.tracer.events
	s.tracer.events = nil
	return events, nil
})

// InjectFault sets the one fault that waits.
var InjectFault = define("inject-fault", func(s *server, fault Fault) (None, error) {
	s.tracer.mu.Lock()
	defer s.tracer.mu.Unlock()
	s.tracer.fault = fault
	return None{}, nil
})

// InstallHook puts the probe's hook among the agent's.
var InstallHook = define("install-hook", func(*server, None) (None, error) {
	program, err := os.Executable()
	if err != nil {
		return None{}, err
	}
	if err := os.MkdirAll(guestagent.HookDir, 0o755); err != nil {
		return None{}, err
	}
	return None{}, os.Symlink(program, filepath.Join(guestagent.HookDir, hookName))
})

func runHook(early.Params) error {
	switch {
	case slices.Contains(os.Args, string(repair.PreSnapshot)):
		return unix.IoctlSetInt(-1, preSnapshotRequest, 0)
	case slices.Contains(os.Args, string(repair.PostRestore)):
		return unix.IoctlSetInt(-1, postRestoreRequest, 0)
	}
	return nil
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

func actionOf(call *seccomp.Call) Action {
	// A 32-bit program's call counts too. struct rand_pool_info has one layout in every ABI.
	number, _ := call.Native()
	if number == unix.SYS_IOCTL {
		return tracedIoctls[uint32(call.Args[1])]
	}
	return tracedSyscalls[number]
}

func agentFilter() (rules []seccomp.Rule) {
	for number := range tracedSyscalls {
		rules = append(rules, seccomp.Notify(number))
	}
	for request := range tracedIoctls {
		rules = append(rules, seccomp.Notify(unix.SYS_IOCTL, seccomp.Test{Argument: 1, Mask: math.MaxUint32, Value: request}))
	}
	return rules
}

// receiveListener takes the listener of the filter that PID 1 sends on the first extra descriptor.
func receiveListener() (seccomp.Listener, error) {
	const fromInit = 3
	control := make([]byte, unix.CmsgSpace(4))
	_, length, _, _, err := unix.Recvmsg(fromInit, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil || length < unix.CmsgLen(4) {
		return 0, fmt.Errorf("receiving the seccomp listener: %w", errors.Join(err, unix.EBADMSG))
	}
	return seccomp.Listener(binary.NativeEndian.Uint32(control[unix.CmsgLen(0):])), nil
}

// trace serves agentFilter.
func (s *server) trace() error {
	listener, err := receiveListener()
	if err != nil {
		return err
	}
	random, err := os.Open("/dev/urandom")
	if err != nil {
		return err
	}
	return listener.Serve(func(call *seccomp.Call) { s.traceCall(listener, random, call) })
}

func (s *server) traceCall(listener seccomp.Listener, random *os.File, call *seccomp.Call) {
	event := Event{Action: actionOf(call)}
	event.Before, _ = s.look()
	t := &s.tracer
	t.mu.Lock()
	defer t.mu.Unlock()
	var result error
	passOn := false
	switch {
	case t.fault.Action == event.Action:
		stall := t.fault.Stall
		if result = unix.EIO; !t.fault.Lasting {
			t.fault = Fault{}
		}
		if stall {
			event.Error = "stalled"
			t.events = append(t.events, event)
			return
		}
	case event.Action == AddEntropy || event.Action == Rekey:
		// The probe makes these calls itself, since it could not otherwise learn whether they worked.
		event.Seed, result = feedKernel(random, call)
	case event.Action != PreSnapshotHook && event.Action != PostRestoreHook:
		passOn = true
	}
	if result != nil {
		event.Error = result.Error()
	}
	answer := func(call *seccomp.Call) error { return listener.Return(call, 0, result) }
	if passOn {
		answer = listener.PassOn
	}
	// A call that a signal cut short is made again, and is recorded then.
	if answer(call) == nil {
		t.events = append(t.events, event)
	}
}

// feedKernel does what the kernel would have done with the caller's ioctl.
func feedKernel(random *os.File, call *seccomp.Call) (seed []byte, err error) {
	process := fmt.Sprintf("/proc/%d/", call.TID)
	var file unix.Stat_t
	if err := unix.Stat(process+"fd/"+strconv.Itoa(int(int32(call.Args[0]))), &file); err != nil {
		return nil, unix.EBADF
	}
	if file.Mode&unix.S_IFMT != unix.S_IFCHR || file.Rdev != unix.Mkdev(1, 8) && file.Rdev != unix.Mkdev(1, 9) {
		return nil, unix.ENOTTY
	}
	if !isAdmin(readLine(process + "status")) {
		return nil, unix.EPERM
	}
	if actionOf(call) == Rekey {
		return nil, unix.IoctlSetInt(int(random.Fd()), unix.RNDRESEEDCRNG, 0)
	}
	memory, err := os.Open(process + "mem")
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	const headerSize, maxSeed = 8, 4096
	info := make([]byte, headerSize, headerSize+maxSeed)
	if _, err := memory.ReadAt(info, int64(call.Args[2])); err != nil {
		return nil, unix.EFAULT
	}
	info = info[:headerSize+min(binary.NativeEndian.Uint32(info[4:]), maxSeed)]
	if _, err := memory.ReadAt(info[headerSize:], int64(call.Args[2])+headerSize); err != nil {
		return nil, unix.EFAULT
	}
	binary.NativeEndian.PutUint32(info[4:], uint32(len(info)-headerSize))
	return info[headerSize:], seccomp.Ioctl(int(random.Fd()), unix.RNDADDENTROPY, &info[0])
}

func isAdmin(status string) bool {
	match := regexp.MustCompile(`CapEff:\s*([0-9a-f]+)`).FindStringSubmatch(status)
	if match == nil {
		return false
	}
	capabilities, _ := strconv.ParseUint(match[1], 16, 64)
	return capabilities&(1<<unix.CAP_SYS_ADMIN) != 0
}
