package lab

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"

	"github.com/clonecheck/clonecheck/harness/lab/internal/emulator"
	"github.com/clonecheck/clonecheck/internal/arch"
)

// Emulator runs the lab's machine.
type Emulator = emulator.Emulator

// DefaultCPU is the lab's CPU unless Config names another.
const DefaultCPU = emulator.DefaultCPU

// emulators goes by Platform.Emulator. Each adds itself, in a file for the architectures that it runs on.
var emulators = map[string]Emulator{}

// The values of --lab-host.
const (
	AMD   = "amd"
	Intel = "intel"
	ARM64 = arch.ARM64
)

// EmulatorOf returns the emulator of a host. The default host is AMD, or on arm64 ARM64.
func EmulatorOf(host string) (Emulator, error) {
	usual, choices := AMD, AMD+" or "+Intel+", or "+ARM64
	if runtime.GOARCH == arch.ARM64 {
		usual, choices = ARM64, ARM64
	}
	for _, e := range emulators {
		if e.Spec().Host == cmp.Or(host, usual) {
			return e, nil
		}
	}
	return nil, fmt.Errorf("there is no lab host %q; use %s", host, choices)
}

// Fetch returns the emulator of a host, ready for Config. It may first download or build it into the cache.
func Fetch(ctx context.Context, host string, progress io.Writer) (Emulator, error) {
	e, err := EmulatorOf(host)
	if err != nil {
		return nil, err
	}
	return e.Fetch(ctx, progress)
}
