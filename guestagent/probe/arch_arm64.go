package probe

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/arm64"
)

// archState is the part of the server that the arm64 operations use.
type archState struct {
	patterns *patternRun
	marks    []vpMarks
}

// consoleDevice is a PL011 or a 16550, as the kernel's command line says.
func consoleDevice() string {
	name, _, _ := strings.Cut(readLine("/sys/class/tty/console/active"), " ")
	return "/dev/" + name
}

func readCounter() uint64 { return arm64.Counter() }

// HardwareIDName is what the architecture calls a HardwareID.
const HardwareIDName = "CPU number"

// HardwareID is the CPU on which Linux says that a thread runs. Linux hides MPIDR_EL1 from user space, but addresses
// its IPIs by it, so a VP with a wrong one never wakes to answer.
type HardwareID struct{ CPU int }

// Number returns the ID, and whether it could be read.
func (id HardwareID) Number() (number int, consistent bool) { return id.CPU, id.CPU >= 0 }

func readHardwareID() HardwareID {
	const processor = 36 // its place after the name; see proc_pid_stat(5)
	stat := readLine("/proc/thread-self/stat")
	if fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]); len(fields) > processor {
		if cpu, err := strconv.Atoi(fields[processor]); err == nil {
			return HardwareID{cpu}
		}
	}
	return HardwareID{-1}
}

// interrupt opens a perf event of that VP, which Linux installs there in an IPI.
func interrupt(vp int) error {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Size: unix.PERF_ATTR_SIZE_VER1}
	event, err := unix.PerfEventOpen(&attr, -1, vp, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("perf_event_open", err)
	}
	return unix.Close(event)
}
