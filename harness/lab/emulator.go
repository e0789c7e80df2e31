package lab

import (
	"fmt"
	"runtime"

	"github.com/clonecheck/clonecheck/harness/lab/internal/emulator"
)

// Emulator runs the lab's machine.
type Emulator = emulator.Emulator

// DefaultCPU is the lab's CPU unless Config names another.
const DefaultCPU = emulator.DefaultCPU

// emulators goes by Platform.Emulator. Each adds itself, in a file for the architectures that it runs on.
var emulators = map[string]Emulator{}

// DefaultEmulator returns the QEMU on PATH.
func DefaultEmulator() (Emulator, error) {
	if e, ok := emulators["qemu"]; ok {
		return e, nil
	}
	return nil, fmt.Errorf("there is no lab on %s", runtime.GOARCH)
}
