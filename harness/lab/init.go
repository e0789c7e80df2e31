package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
	"github.com/clonecheck/clonecheck/initramfs/early"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

const (
	role = "lab"
	// markerFile exists only in the lab's initramfs.
	markerFile = "/.clonecheck/lab"
	// longWait is the time after which init says what it is waiting for.
	longWait = 30 * time.Second
)

// otherClock matches the kernel parameters with which the TSC does not become the clock source.
var otherClock = lazy.Regexp(`\b(tsc=unstable|clocksource=)`)

var mainCalled atomic.Bool

// Main must come first in the main or TestMain of a program that calls Start. It returns at once,
// unless this process is a lab's init.
func Main() {
	mainCalled.Store(true)
	isInit := early.Role() == role
	if Inside() {
		// On the lab's one CPU, every wake-up interrupts a guest.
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

// Inside reports whether this process runs in a lab.
func Inside() bool {
	_, err := os.Stat(markerFile)
	return err == nil
}

func serve() error {
	// Collections are slow under emulation, and init's live heap is tiny.
	debug.SetGCPercent(800)
	if err := prepareHost(); err != nil {
		return err
	}
	session, err := yamux.Server(openPort(), sessionConfig())
	if err != nil {
		return err
	}
	children := newProcesses()
	for {
		conn, err := session.AcceptStream()
		if err != nil {
			return fmt.Errorf("accept a call: %w", err)
		}
		go serveCall(newStream(conn), children)
	}
}

func prepareHost() error {
	if err := early.Setup(); err != nil {
		return err
	}
	if _, err := os.Stat("/dev/kvm"); err != nil {
		return errors.New("there is no /dev/kvm; the kernel needs CONFIG_KVM_AMD, and the emulated CPU svm and npt")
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
	if err := errors.Join(os.MkdirAll("/root", 0o700), unix.Sethostname([]byte("lab")), rundelay.Publish(0)); err != nil {
		return err
	}
	if cmdline, _ := os.ReadFile("/proc/cmdline"); otherClock().Match(cmdline) {
		return nil
	}
	// KVM keeps guest clocks in step with each other only on a host whose clock is the TSC.
	await("the clock source to become tsc", func() bool {
		source, _ := os.ReadFile("/sys/devices/system/clocksource/clocksource0/current_clocksource")
		return strings.TrimSpace(string(source)) == "tsc"
	})
	return nil
}

// openPort opens the virtio-serial port, which the kernel adds and connects in the background.
func openPort() *os.File {
	var port *os.File
	await("the virtio-serial port", func() bool {
		if port == nil {
			names, _ := filepath.Glob("/dev/vport*")
			if len(names) == 0 {
				return false
			}
			fd, err := unix.Open(names[0], unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
			if err != nil {
				return false
			}
			port = os.NewFile(uintptr(fd), names[0])
		}
		// Until the port is connected, a read returns end-of-file.
		events := []unix.PollFd{{Fd: int32(port.Fd()), Events: unix.POLLOUT}}
		_, err := unix.Poll(events, 0)
		return err == nil && events[0].Revents&unix.POLLHUP == 0
	})
	return port
}

// await has no time-out, because init cannot yet know how much time the lab was given. The host's watchdog
// ends a boot that hangs, and quotes the console.
func await(what string, done func() bool) {
	defer time.AfterFunc(longWait, func() { fmt.Fprintln(os.Stderr, "lab: still waiting for", what) }).Stop()
	for !done() {
		time.Sleep(10 * time.Millisecond)
	}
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
		s.sendResult(unix.ClockSettime(unix.CLOCK_REALTIME, &now))
	case opRun:
		children.serveRun(s, req)
	case opStdin:
		children.serveStdin(s, req.PID)
	case opWithheld:
		serveWithheld(s)
	case opCopyIn:
		serveCopyIn(s, req.Path)
	case opCopyOut:
		serveCopyOut(s, req.Path)
	default:
		s.sendResult(fmt.Errorf("unknown operation %q", req.Op))
	}
}
