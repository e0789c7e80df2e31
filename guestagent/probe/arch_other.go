//go:build !amd64

package probe

import (
	"errors"
	"runtime"
)

// HardwareIDName is what the architecture calls a HardwareID.
const HardwareIDName = "CPU ID"

// HardwareID tells a VP from the others.
type HardwareID struct{}

// Number returns the ID, and whether it can be trusted.
func (HardwareID) Number() (number int, consistent bool) { return 0, false }

type archState struct{}

// checkArch keeps the probe from starting, so nothing below is reached.
func checkArch() error { return errors.New("the probe does not support " + runtime.GOARCH) }

func readCounter() uint64        { panic(checkArch()) }
func readHardwareID() HardwareID { panic(checkArch()) }
func interrupt(int) error        { return checkArch() }
