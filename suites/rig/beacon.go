package rig

import (
	"regexp"
	"strconv"

	"github.com/clonecheck/clonecheck/guestagent/probe"
)

// BeaconRecord is one record of probe.StartBeacon.
type BeaconRecord struct {
	Number int
	// Generation is the first byte of the ID that the guest read.
	Generation byte
}

var (
	kernelLine   = regexp.MustCompile(`\[ *\d+\.\d+\] [^\n]*\n`)
	beaconRecord = regexp.MustCompile(`^\{(\d+):([0-9a-f]{2})\}`)
)

// StartBeacon starts the beacon on the last online VP, and returns once it is going.
func (vm *VM) StartBeacon(before Before) {
	Ask(vm, probe.StartBeacon, len(before.Online)-1)
	vm.AwaitConsole("{2:")
}

// ParseBeacon reads records from the start of text, up to whatever is none. Kernel messages may come between
// any two bytes, and are passed over.
func ParseBeacon(text string) (records []BeaconRecord, rest string) {
	rest = kernelLine.ReplaceAllString(text, "")
	for {
		match := beaconRecord.FindStringSubmatch(rest)
		if match == nil {
			return records, rest
		}
		number, _ := strconv.Atoi(match[1])
		generation, _ := strconv.ParseUint(match[2], 16, 8)
		records, rest = append(records, BeaconRecord{number, byte(generation)}), rest[len(match[0]):]
	}
}
