package rig

import (
	"regexp"
	"strconv"

	"github.com/clonecheck/clonecheck/guestagent/probe"
)

// CounterRecord is one record of probe.StartConsoleCounter.
type CounterRecord struct {
	Number int
	// Generation is the first byte of the ID that the guest read.
	Generation byte
}

var (
	kernelLine    = regexp.MustCompile(`\[ *\d+\.\d+\] [^\n]*\n`)
	counterRecord = regexp.MustCompile(`^\{(\d+):([0-9a-f]{2})\}`)
)

// StartConsoleCounter starts the console counter on the last online VP, and returns once it is going.
func (vm *VM) StartConsoleCounter(before Before) {
	Ask(vm, probe.StartConsoleCounter, len(before.Online)-1)
	vm.AwaitConsole("{2:")
}

// ParseConsoleCounter reads records from the start of text, up to whatever is none. Kernel messages may come between
// any two bytes, and are passed over.
func ParseConsoleCounter(text string) (records []CounterRecord, rest string) {
	rest = kernelLine.ReplaceAllString(text, "")
	for {
		match := counterRecord.FindStringSubmatch(rest)
		if match == nil {
			return records, rest
		}
		number, _ := strconv.Atoi(match[1])
		generation, _ := strconv.ParseUint(match[2], 16, 8)
		records, rest = append(records, CounterRecord{number, byte(generation)}), rest[len(match[0]):]
	}
}
