// Package cpulist reads and changes which CPUs are online.
package cpulist

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// Online lists the online CPUs in ascending order.
func Online() ([]int, error) {
	text, err := os.ReadFile("/sys/devices/system/cpu/online")
	if err != nil {
		return nil, err
	}
	return Parse(string(text))
}

// Set brings a CPU online or takes it offline.
func Set(cpu int, online bool) error {
	value := "0"
	if online {
		value = "1"
	}
	return os.WriteFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/online", cpu), []byte(value), 0)
}

// Parse reads the kernel's list format, such as "0-2,5".
func Parse(text string) ([]int, error) {
	var cpus []int
	for span := range strings.SplitSeq(strings.TrimSpace(text), ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 16)
		last, lastErr := strconv.ParseUint(to, 10, 16)
		if firstErr != nil || lastErr != nil {
			return nil, fmt.Errorf("%q is not a list of CPUs", text)
		}
		for cpu := first; cpu <= last; cpu++ {
			cpus = append(cpus, int(cpu))
		}
	}
	return cpus, nil
}
