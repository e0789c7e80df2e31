package probe

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/cpulist"
	"github.com/clonecheck/clonecheck/guestagent/internal/x86"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

// BreakpointAddress is what SetBreakpoints puts in one of a VP's DR0 to DR3.
func BreakpointAddress(vp, register int) uint64 {
	return 0x7e5700000000 | uint64(vp+1)<<16 | uint64(register)<<12
}

// SetBreakpoints fills DR0 to DR3 of each online VP with addresses of that VP's own, which nothing executes. The
// perf events belong to the VP and not to a thread, so Linux never loads the registers again. See
// https://man7.org/linux/man-pages/man2/perf_event_open.2.html.
var SetBreakpoints = define("set-breakpoints", func(*server, None) (None, error) {
	_, err := onEachOnline(func(vp int) (None, error) {
		for register := range 4 {
			// Not data breakpoints: QEMU 7.2 crashes when a nested guest sets one.
			const onExecution, addressSize = 4, 8 // HW_BREAKPOINT_X, whose length must be sizeof(long)
			attr := unix.PerfEventAttr{
				Type: unix.PERF_TYPE_BREAKPOINT, Size: unix.PERF_ATTR_SIZE_VER1, Bits: unix.PerfBitPinned,
				Bp_type: onExecution, Ext1: BreakpointAddress(vp, register), Ext2: addressSize,
			}
			// The descriptor stays open for as long as the guest lives.
			if _, err := unix.PerfEventOpen(&attr, -1, vp, -1, unix.PERF_FLAG_FD_CLOEXEC); err != nil {
				return None{}, fmt.Errorf("setting a hardware breakpoint on VP %d: %w", vp, err)
			}
		}
		return None{}, nil
	})
	return None{}, err
})

// dumpedRegister leaves out those that depend on the running thread.
var dumpedRegister = lazy.Regexp(`\b(CR0|CR4|DR[0-367]|CS|DS|ES): +([0-9a-f]+)`)

// ReadPrivileged returns a VP's debug, control and segment registers, and XCR0, by name.
//
// Only ring 0 can read most of them. Linux's __show_regs prints them in the NMI backtrace of a CPU that is busy in the
// kernel, so one thread keeps this VP there while a second sends SysRq-l. See https://docs.kernel.org/admin-guide/sysrq.html.
var ReadPrivileged = define("read-privileged", func(s *server, vp int) (map[string]string, error) {
	online, err := cpulist.Online()
	if err != nil || len(online) < 2 {
		return nil, errors.Join(err, errors.New("a register dump needs a second VP"))
	}
	zeros, err := os.Open("/dev/zero")
	if err != nil {
		return nil, err
	}
	defer zeros.Close()
	registers := map[string]string{}
	var stop atomic.Bool
	spinning := make(chan struct{})
	wait := startOnEach([]int{vp}, func(int) (_ uint64, err error) {
		buffer := make([]byte, 256<<10)
		for close(spinning); err == nil && !stop.Load(); {
			_, err = zeros.ReadAt(buffer, 0)
		}
		return x86.XCR0(), err
	})
	<-spinning
	err = onVP(online[(vp+1)%len(online)], func() error { return s.dumpRegisters(vp, registers) })
	stop.Store(true)
	xcr0, spinErr := wait()
	registers["XCR0"] = fmt.Sprintf("%x", xcr0[0])
	return registers, errors.Join(err, spinErr)
})

func (s *server) dumpRegisters(vp int, registers map[string]string) error {
	// An image's init may have raised the level. Backtraces would then take minutes on a serial console.
	if err := os.WriteFile("/proc/sys/kernel/printk", []byte("4"), 0); err != nil {
		return err
	}
	// A backtrace that catches the thread in user mode has no such registers, and is taken again.
	for range 50 {
		old, _ := s.kernelLog()
		if err := os.WriteFile("/proc/sysrq-trigger", []byte("l"), 0); err != nil {
			return fmt.Errorf("%w (the kernel needs CONFIG_MAGIC_SYSRQ)", err)
		}
		records, err := s.kernelLog()
		if err != nil {
			return err
		}
		ours := false
		for _, record := range records[len(old):] {
			if strings.HasPrefix(record.Text, "NMI backtrace for cpu ") {
				ours = record.Text == fmt.Sprint("NMI backtrace for cpu ", vp)
			}
			for _, match := range dumpedRegister().FindAllStringSubmatch(record.Text, -1) {
				if ours {
					registers[match[1]] = match[2]
				}
			}
		}
		if registers["CR0"] != "" {
			return nil
		}
		clear(registers)
	}
	return fmt.Errorf("no backtrace caught VP %d in the kernel", vp)
}
