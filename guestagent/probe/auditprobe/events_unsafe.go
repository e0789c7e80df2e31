package auditprobe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// events is the kernel's ring of each fork, exec and exit, as in perf_event_open(2). Every kernel for x86 has it. A
// seccomp filter would miss a death by a signal, and could make fork fail with EINTR.
type events struct {
	fd     int
	header *unix.PerfEventMmapPage
	ring   []byte
}

// openEvents watches VP 0, which is the only one in an audit.
func openEvents() (*events, error) {
	const size = 128 * pageSize
	attributes := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Wakeup: 1,
		Bits: unix.PerfBitTask | unix.PerfBitComm | unix.PerfBitCommExec | unix.PerfBitWatermark,
	}
	fd, err := unix.PerfEventOpen(&attributes, -1, 0, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("perf_event_open", err)
	}
	memory, err := unix.Mmap(fd, 0, pageSize+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping the ring of perf_event_open: %w", err)
	}
	return &events{fd, (*unix.PerfEventMmapPage)(unsafe.Pointer(&memory[0])), memory[pageSize:]}, nil
}

// watch hands over each record. Its thread has real-time priority, to read a zombie before the parent reaps it.
func (e *events) watch(handle func(kind uint32, misc uint16, body []byte)) error {
	runtime.LockOSThread()
	if err := unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: 1, Flags: unix.SCHED_FLAG_RESET_ON_FORK}, 0); err != nil {
		return os.NewSyscallError("sched_setattr", err)
	}
	const headerSize = 8
	record, ready := make([]byte, 0, 256), []unix.PollFd{{Fd: int32(e.fd), Events: unix.POLLIN}}
	for tail := uint64(0); ; {
		if tail == atomic.LoadUint64(&e.header.Data_head) {
			if _, err := unix.Poll(ready, -1); err != nil && !errors.Is(err, unix.EINTR) {
				return os.NewSyscallError("poll", err)
			}
			continue
		}
		// Records are aligned, so only a body wraps around.
		at := int(tail % uint64(len(e.ring)))
		size := int(binary.LittleEndian.Uint16(e.ring[at+6:]))
		record = append(record[:0], e.ring[at:min(at+size, len(e.ring))]...)
		record = append(record, e.ring[:size-len(record)]...)
		handle(binary.LittleEndian.Uint32(record), binary.LittleEndian.Uint16(record[4:]), record[headerSize:])
		tail += uint64(size)
		atomic.StoreUint64(&e.header.Data_tail, tail)
	}
}

// catchUp returns once all that has happened so far is handled.
func (e *events) catchUp() {
	for head := atomic.LoadUint64(&e.header.Data_head); atomic.LoadUint64(&e.header.Data_tail) < head; {
		time.Sleep(100 * time.Microsecond)
	}
}
