package rig

import (
	"strconv"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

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

// StartConsoleCounter starts the console counter on the last online VP, and returns once it is going.
func (vm *VM) StartConsoleCounter(counter probe.Op[int, probe.None], before Before) {
	Ask(vm, counter, len(before.Online)-1)
	vm.AwaitConsole("{2:")
}

// ParseConsoleCounter reads records from the start of text, up to whatever is none. Kernel messages may come between
// any two bytes, and are passed over.
func ParseConsoleCounter(text string) (records []CounterRecord, rest string) {
	rest = kernelLine().ReplaceAllString(text, "")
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
