package auditprobe

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/workload"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/internal/seccomp"
)

// Source is what a process read.
type Source string

// The sources.
const (
	Getrandom  Source = "getrandom"
	Device     Source = "/dev/urandom"
	KernelUUID Source = "/proc/sys/kernel/random/uuid"
	Seed       Source = workload.SeedFile
	MachineID  Source = "machine ID"
	BootID     Source = "boot ID"
	Hostname   Source = "host name"
	// Uname is the system call, whose answer has the host name among other things.
	Uname Source = "uname"
)

// sourceFiles is keyed by the last part of a path.
var sourceFiles = map[string]Source{
	"urandom": Device, "random": Device, "uuid": KernelUUID, "seed": Seed,
	"machine-id": MachineID, "boot_id": BootID, "hostname": Hostname,
}

// A process that opens the random device gets one of these descriptors, so that the filter can stop its reads
// and no others. They are below the usual limit, and below that of select.
const firstDeviceFD, deviceFDs = 992, 16

// maxServed is the largest draw that the tracer serves itself.
const maxServed = 1 << 20

// Filter stops the calls that a Tracer reads.
func Filter() []seccomp.Rule {
	reading := func(argument int) seccomp.Test {
		return seccomp.Test{Argument: argument, Mask: unix.O_WRONLY | unix.O_DIRECTORY | unix.O_PATH}
	}
	return []seccomp.Rule{
		seccomp.Notify(unix.SYS_GETRANDOM),
		seccomp.Notify(unix.SYS_UNAME),
		seccomp.Notify(sysOpen, reading(1)),
		seccomp.Notify(unix.SYS_OPENAT, reading(2)),
		seccomp.Notify(unix.SYS_OPENAT2),
		seccomp.Notify(unix.SYS_READ, seccomp.Test{Mask: ^uint32(deviceFDs - 1), Value: firstDeviceFD}),
		// Without this memory, the vDSO's getrandom gives way to the system call.
		{
			Number: unix.SYS_MMAP, Tests: []seccomp.Test{{Argument: 3, Mask: unix.MAP_TYPE, Value: unix.MAP_DROPPABLE}},
			Action: unix.SECCOMP_RET_ERRNO | uint32(unix.EINVAL),
		},
	}
}

// Tracer records who reads randomness or identity. It must be made before the workload starts.
type Tracer struct {
	started time.Time
	booting span
	diary   *diary
	// own is the program of the probe, the agent and the probe's workload, whose calls do not count.
	own    os.FileInfo
	events *events
	// hostname is the source's, source its report, and secrets the credentials in its files.
	hostname string
	source   Report
	secrets  map[scan.Digest][]byte

	mu    sync.Mutex
	tasks map[int]*task
	order int
	// past is set at the boundary, when deaths become died.
	past   bool
	deaths map[invocation]death
	died   []Death
	// failed has, for each name, an order that follows the last failure of such a process that started in the clone.
	failed map[string]int
	// lost says that the ring of events has overflowed.
	lost bool
	// compat has the names of the processes that made a traced call in a 32-bit ABI.
	compat map[string]bool
	// cold has the warm-ups and checks that have not worked. warmFrom is the order at which the first that did began.
	cold     map[string]bool
	warmFrom int
}

// NewTracer takes every file that has changed since the boot for one of the image's.
func NewTracer() (*Tracer, error) {
	now := time.Now()
	// Files get a coarser time. The workload starts well after the probe.
	const tick = 10 * time.Millisecond
	t := &Tracer{
		started: now, booting: span{now.Add(-sinceBoot() - time.Minute), now.Add(-tick)},
		tasks: map[int]*task{}, deaths: map[invocation]death{}, compat: map[string]bool{}, cold: map[string]bool{}, failed: map[string]int{},
	}
	var err error
	if t.own, err = os.Stat("/proc/self/exe"); err != nil {
		return nil, err
	}
	if t.diary, err = openDiary(RootPath); err != nil {
		return nil, err
	}
	if t.events, err = openEvents(); err != nil {
		return nil, err
	}
	// The filter holds PID 1 at its first open, so nothing of the user's has started.
	all, err := procfs.AllProcs()
	for _, process := range all {
		if of := thread(process.PID); t.isOwn(of) {
			t.tasks[process.PID] = &task{pid: process.PID, threads: of.status().threads, own: true}
		}
	}
	return t, err
}

func sinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Every kernel has that clock.
	return time.Duration(now.Nano())
}

// Serve answers the calls of Filter, and follows each fork, exec and exit.
func (t *Tracer) Serve(listener seccomp.Listener) error {
	// The thread that follows must never wait for its turn in the Go scheduler.
	runtime.GOMAXPROCS(4)
	failed := make(chan error, 2)
	go func() { failed <- t.events.watch(t.follow) }()
	go func() {
		failed <- listener.Serve(func(call *seccomp.Call) {
			t.noteCommand(thread(call.TID))
			// An answer fails only if the caller has gone.
			if !t.serve(listener, call) {
				_ = listener.PassOn(call)
			}
		})
	}()
	return <-failed
}

// serve says whether it has answered the call.
func (t *Tracer) serve(listener seccomp.Listener, call *seccomp.Call) bool {
	thread := thread(call.TID)
	if _, compat := call.Native(); compat {
		// thread.caller cannot walk such a stack, and would charge the C library's own draws to the program.
		name := thread.status().name
		t.mu.Lock()
		defer t.mu.Unlock()
		t.compat[name] = true
		return false
	}
	switch call.Number {
	case unix.SYS_UNAME:
		name, _ := os.Hostname()
		t.record(call, Use{Source: Uname}, []byte(name))
	case unix.SYS_GETRANDOM:
		return t.draw(listener, call, Use{Source: Getrandom, Flags: int(call.Args[2])}, call.Args[0], call.Args[1])
	case unix.SYS_READ:
		if isRandomDevice(thread.file(fmt.Sprint("fd/", call.Args[0]))) {
			return t.draw(listener, call, Use{Source: Device}, call.Args[1], call.Args[2])
		}
	case sysOpen:
		return t.open(listener, call, thread.pathAt(unix.AT_FDCWD, call.Args[0]), int(call.Args[1]))
	case unix.SYS_OPENAT:
		return t.open(listener, call, thread.pathAt(int32(call.Args[0]), call.Args[1]), int(call.Args[2]))
	case unix.SYS_OPENAT2:
		// Its flags are in memory, so the kernel must open the file.
		t.open(listener, call, thread.pathAt(int32(call.Args[0]), call.Args[1]), unix.O_RDWR)
	}
	return false
}

// draw fills the caller's buffer itself, to know what to look for later.
func (t *Tracer) draw(listener seccomp.Listener, call *seccomp.Call, use Use, buffer, size uint64) bool {
	if size == 0 {
		return false
	}
	use.Size = int(min(size, 1<<30))
	drawn := make([]byte, min(size, maxServed))
	rand.Read(drawn)
	served := size <= maxServed && thread(call.TID).write(buffer, drawn)
	var kept []byte
	switch {
	case served && size == twisterBytes:
		kept = drawn
	case served:
		// The rest is found as any other random memory is.
		kept = bytes.Clone(drawn[:min(len(drawn), 64)])
	}
	t.record(call, use, kept)
	return served && listener.Return(call, len(drawn), nil) == nil
}

func (t *Tracer) open(listener seccomp.Listener, call *seccomp.Call, name string, flags int) bool {
	thread := thread(call.TID)
	source := sourceFiles[path.Base(name)]
	if _, err := strconv.Atoi(path.Base(name)); err == nil && strings.Contains(name, "/proc/self/fd/") {
		// systemd finds a file with O_PATH, and opens it so.
		name = thread.file("fd/" + path.Base(name))
		target, _ := os.Readlink(name)
		source = sourceFiles[path.Base(target)]
	}
	switch {
	case source == Device && isRandomDevice(name):
		t.record(call, Use{Source: Device}, nil)
		return flags&unix.O_ACCMODE == unix.O_RDONLY && thread.giveDevice(listener, call, flags)
	case source == KernelUUID && strings.HasSuffix(name, string(KernelUUID)), source == Seed && strings.HasSuffix(name, "clonecheck/seed"):
		t.record(call, Use{Source: source}, nil)
	case source == MachineID, source == BootID, source == Hostname && (strings.HasSuffix(name, "etc/hostname") || strings.HasSuffix(name, "kernel/hostname")):
		if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() && info.Size() < 4096 {
			value, _ := os.ReadFile(name)
			t.record(call, Use{Source: source}, bytes.TrimSpace(value))
		}
	}
	return false
}

func isRandomDevice(name string) bool {
	var file unix.Stat_t
	return unix.Stat(name, &file) == nil && file.Mode&unix.S_IFMT == unix.S_IFCHR && (file.Rdev == unix.Mkdev(1, 8) || file.Rdev == unix.Mkdev(1, 9))
}

// giveDevice answers an open with a descriptor whose reads are traced.
func (t thread) giveDevice(listener seccomp.Listener, call *seccomp.Call, flags int) bool {
	exists := func(fd int) bool {
		_, err := os.Lstat(t.file(fmt.Sprint("fd/", fd)))
		return err == nil
	}
	// A program that has closed its input counts on getting that descriptor.
	for as := firstDeviceFD; as < firstDeviceFD+deviceFDs && exists(0); as++ {
		if exists(as) {
			continue
		}
		device, err := unix.Open(string(Device), flags&unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return false
		}
		defer unix.Close(device)
		return listener.ReturnFile(call, device, as, flags&unix.O_CLOEXEC != 0) == nil
	}
	return false
}
