package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/initramfs/early"
)

const role = "lab"

var mainCalled atomic.Bool

// Main must come first in the main or TestMain of a program that calls Start. It returns at once,
// unless this process is a lab's init.
func Main() {
	mainCalled.Store(true)
	isInit := early.Role() == role
	if platform.Declared().Lab {
		// Every wake-up of this process would interrupt a guest.
		early.CalmRuntime()
	}
	if !isInit {
		return
	}
	fmt.Fprintln(os.Stderr, "lab:", serve())
	// Wait until the console has sent the message: tcdrain.
	_ = unix.IoctlSetInt(int(os.Stderr.Fd()), unix.TCSBRK, 1)
	early.PowerOff()
}

func serve() error {
	// Collections are slow under emulation, and init's live heap is tiny.
	debug.SetGCPercent(800)
	if err := prepareHost(); err != nil {
		return err
	}
	for children := newProcesses(); ; fmt.Fprintln(os.Stderr, idleMark) {
		if err := serveCaller(children); err != nil {
			return err
		}
	}
}

// serveCaller returns once its caller has gone, and every call has ended.
func serveCaller(children *processes) error {
	channel, err := emulators[platform.Declared().Emulator].Connect()
	if err != nil {
		return err
	}
	session, err := yamux.Server(channel, sessionConfig())
	if err != nil {
		return err
	}
	var calls sync.WaitGroup
	defer calls.Wait()
	defer session.Close()
	for {
		conn, err := session.AcceptStream()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("accept a call: %w", err)
		}
		calls.Go(func() { serveCall(newStream(conn), children) })
	}
}

// leaveRootfs mounts the root over itself, as switch_root(8) would. Sandboxes call pivot_root(2), which fails on the initial rootfs.
func leaveRootfs() error {
	const staging = "/.root"
	if err := os.Mkdir(staging, 0o755); err != nil {
		return err
	}
	if err := unix.Mount("/", staging, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	return errors.Join(os.Chdir(staging), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/"), os.Remove(staging))
}

func prepareHost() error {
	if err := leaveRootfs(); err != nil {
		return fmt.Errorf("leave the initial root file system: %w", err)
	}
	if err := early.Setup(); err != nil {
		return err
	}
	// Files may take only half of the RAM by default.
	if err := unix.Mount("", "/", "", unix.MS_REMOUNT, "size=90%"); err != nil {
		return fmt.Errorf("enlarge the root file system: %w", err)
	}
	// A VMM that is driven through its prompt needs a terminal.
	if os.MkdirAll("/dev/pts", 0o755) == nil {
		_ = unix.Mount("devpts", "/dev/pts", "devpts", 0, "")
	}
	// Only benchmarks read it, for KVM's counts of exits.
	_ = unix.Mount("debugfs", "/sys/kernel/debug", "debugfs", 0, "")
	// A many-VP guest takes a descriptor for each, and the kernel's default limit is low.
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1 << 16, Max: 1 << 16}); err != nil {
		return fmt.Errorf("raise the descriptor limit: %w", err)
	}
	return errors.Join(os.MkdirAll("/root", 0o700), unix.Sethostname([]byte("lab")), rundelay.Publish(0))
}

func serveCall(s *stream, children *processes) {
	defer s.conn.Close()
	var req request
	_, payload, err := s.receive()
	if err == nil {
		err = json.Unmarshal(payload, &req)
	}
	if err != nil {
		s.sendResult(err)
		return
	}
	switch req.Op {
	case opSetClock:
		now := unix.NsecToTimespec(req.UnixNano)
		s.sendResult(errors.Join(unix.ClockSettime(unix.CLOCK_REALTIME, &now), reseed(req.Seed)))
	case opRun:
		children.serveRun(s, req)
	case opStdin:
		children.serveStdin(s, req.PID)
	case opRunDelay:
		serveRunDelay(s)
	case opCopyIn:
		serveCopyIn(s, req.Path)
	case opCopyOut:
		serveCopyOut(s, req.Path)
	default:
		s.sendResult(fmt.Errorf("unknown operation %q", req.Op))
	}
}
