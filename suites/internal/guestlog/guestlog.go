// Package guestlog reads what a guest writes to its console and to its kernel's log.
package guestlog

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Await waits for the guest to write text to its console.
func Await(vm *rig.VM, text string) {
	if !rig.Eventually(vm.T, vm.T.Patience(10*time.Second), func() bool { return strings.Contains(vm.Console(), text) }) {
		vm.Silentf("%s never wrote %q", vm.Name, text)
	}
}

// KernelEnd returns the number that the next message of the guest's kernel will have.
func KernelEnd(vm *rig.VM) int { return rig.Ask(vm, probe.KernelLog, math.MaxInt32).End }

// Kernel returns the kernel's messages from a number on. Zero is the first since the probe started.
func Kernel(vm *rig.VM, from int) (lines []string) {
	// The first page sets the end, which a kernel that logs without a break would otherwise keep moving.
	for end := math.MaxInt; from+len(lines) < end; {
		page := rig.Ask(vm, probe.KernelLog, from+len(lines))
		if len(page.Lines) == 0 {
			break
		}
		lines, end = append(lines, page.Lines...), min(end, page.End)
	}
	return lines
}

// CounterRecord is one record of probe.CountGeneration or probe.CountVMClock.
type CounterRecord struct {
	Number int
	// Digest is the probe.GenerationDigest of the ID that the guest read.
	Digest uint32
}

var (
	kernelLine    = lazy.Regexp(`\[ *\d+\.\d+\] [^\n]*\n`)
	counterRecord = lazy.Regexp(`^\{(\d+):([0-9a-f]{8})\}`)
)

// StartCounter starts the console counter on the last online vCPU, and returns once it is going.
func StartCounter(vm *rig.VM, counter probe.Op[int, probe.None], before rig.Before) {
	rig.Ask(vm, counter, len(before.Online)-1)
	Await(vm, "{2:")
}

// WithoutKernel returns a console's text without the kernel's messages.
func WithoutKernel(text string) string { return kernelLine().ReplaceAllString(text, "") }

// ParseCounter reads records from the start of text, up to whatever is none. Kernel messages may come between
// any two bytes, and are passed over.
func ParseCounter(text string) (records []CounterRecord, rest string) {
	rest = WithoutKernel(text)
	for {
		match := counterRecord().FindStringSubmatch(rest)
		if match == nil {
			return records, rest
		}
		number, _ := strconv.Atoi(match[1])
		digest, _ := strconv.ParseUint(match[2], 16, 32)
		records, rest = append(records, CounterRecord{number, uint32(digest)}), rest[len(match[0]):]
	}
}
