package probe

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// stallWatch notices that the console's output no longer leaves the guest. It counts looks and not time, which may jump.
type stallWatch struct {
	queued, looks int
	interrupts    map[string]int
}

// look says whether output is waiting, until it has reported a stall. The kernel's log needs no interrupt, so the
// report also leaves a guest that the host cannot reach.
func (w *stallWatch) look(console int) (waiting bool) {
	const suspicious, certain = 20, 200
	queued, _ := unix.IoctlGetInt(console, unix.TIOCOUTQ)
	if w.looks++; queued == 0 || queued < w.queued {
		w.looks = 0
	}
	w.queued = queued
	switch w.looks {
	case suspicious:
		w.interrupts = readDeviceInterrupts()
	case certain:
		var came, missing []string
		for name, count := range readDeviceInterrupts() {
			if count > w.interrupts[name] {
				came = append(came, name)
			} else {
				missing = append(missing, name)
			}
		}
		list := func(names []string) string {
			return cmp.Or(strings.Join(slices.Sorted(slices.Values(names)), ", "), "none")
		}
		const form = "<1>clonecheck probe: VP 0 runs and its timer ticks, but the console's interrupt does not come. Interrupts that come: %s. That do not: %s\n"
		_ = os.WriteFile("/dev/kmsg", fmt.Appendf(nil, form, list(came), list(missing)), 0) // There is nowhere else to say it.
	}
	return queued > 0 && w.looks < certain
}

func readDeviceInterrupts() map[string]int {
	text, _ := os.ReadFile("/proc/interrupts") // Without it, the report lists none.
	return parseDeviceInterrupts(string(text))
}

// parseDeviceInterrupts sums each numbered line of /proc/interrupts over the VPs, under a name such as "ttyS0 (IO-APIC)".
func parseDeviceInterrupts(text string) map[string]int {
	counts := map[string]int{}
	for line := range strings.Lines(text) {
		number, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		if _, err := strconv.Atoi(number); err != nil {
			continue
		}
		fields, sum := strings.Fields(rest), 0
		for _, field := range fields {
			count, err := strconv.Atoi(field)
			if err != nil {
				counts[fmt.Sprintf("%s (%s)", fields[len(fields)-1], field)] += sum
				break
			}
			sum += count
		}
	}
	return counts
}
