package emulator

import (
	"bytes"
	"os"
	"regexp"
)

// AwaitTSC waits in the lab's init until the clock source is the TSC, unless a kernel parameter rules that out. KVM
// uses its master clock, which keeps the vCPUs' clocks in step, only on such a host.
func AwaitTSC() {
	if cmdline, _ := os.ReadFile("/proc/cmdline"); regexp.MustCompile(`\b(tsc=unstable|clocksource=)`).Match(cmdline) {
		return
	}
	Await("the clock source to become tsc", func() bool {
		source, _ := os.ReadFile("/sys/devices/system/clocksource/clocksource0/current_clocksource")
		return string(bytes.TrimSpace(source)) == "tsc"
	})
}
