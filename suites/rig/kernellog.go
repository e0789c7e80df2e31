package rig

import (
	"math"

	"github.com/clonecheck/clonecheck/guestagent/probe"
)

// KernelLogEnd returns the number that the next message of the guest's kernel will have.
func (vm *VM) KernelLogEnd() int { return Ask(vm, probe.KernelLog, math.MaxInt32).End }

// KernelLog returns the kernel's messages from a number on. Zero is the first since the probe started.
func (vm *VM) KernelLog(from int) (lines []string) {
	// The first page sets the end, which a kernel that logs without a break would otherwise keep moving.
	for end := math.MaxInt; from+len(lines) < end; {
		page := Ask(vm, probe.KernelLog, from+len(lines))
		if len(page.Lines) == 0 {
			break
		}
		lines, end = append(lines, page.Lines...), min(end, page.End)
	}
	return lines
}
