package probe

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/cpulist"
)

// Worked is one VP's answer to Work.
type Worked struct {
	VP         int
	HardwareID HardwareID
	// Sum is the sum of the squares up to the argument.
	Sum uint64
}

// Work has each online VP name itself and add up squares.
var Work = define("work", func(_ *server, upTo uint64) ([]Worked, error) {
	return onEachOnline(func(vp int) (Worked, error) {
		worked := Worked{VP: vp, HardwareID: readHardwareID()}
		for n := range upTo + 1 {
			worked.Sum += n * n
		}
		return worked, nil
	})
})

// Interrupt returns once a VP has answered an IPI from the kernel. It runs no thread there.
var Interrupt = define("interrupt", func(_ *server, vp int) (None, error) { return None{}, interrupt(vp) })

// Hotplug is a VP and the state to put it in.
type Hotplug struct {
	VP     int
	Online bool
}

// SetOnline brings a VP online or takes it offline.
var SetOnline = define("set-online", func(_ *server, h Hotplug) (None, error) { return None{}, cpulist.Set(h.VP, h.Online) })

// Unthrottle stops Linux from taking the first VPs from their real-time threads about once a second, and
// returns what did not work. A thread may then be off its VP at the boundary, and says so.
//
// It must come before any hotplug. That makes Linux 6.12 lose count of its servers, and refuse to change them.
var Unthrottle = define("unthrottle", func(_ *server, vps int) (failures []string, _ error) {
	const debugfs = "/sys/kernel/debug"
	set := func(path, value string) {
		// Which of these a kernel has depends on its version.
		if err := os.WriteFile(path, []byte(value), 0); err != nil && !errors.Is(err, os.ErrNotExist) {
			failures = append(failures, err.Error())
		}
	}
	_ = unix.Mount("debugfs", debugfs, "debugfs", 0, "")
	for vp := range vps {
		set(fmt.Sprintf("%s/sched/fair_server/cpu%d/runtime", debugfs, vp), "0")
	}
	// After the servers, since this acts as a hotplug does. With -1, Linux 6.12 divides by zero when a VP first starts.
	set("/proc/sys/kernel/sched_rt_runtime_us", "1000000")
	// The lockup detector runs above every priority, on each VP every four seconds.
	set("/proc/sys/kernel/soft_watchdog", "0")
	return failures, nil
})

// Crash makes the kernel panic, so it never answers.
var Crash = define("crash", func(*server, None) (None, error) {
	return None{}, os.WriteFile("/proc/sysrq-trigger", []byte("c"), 0)
})
