// Package emulator is the interface between the lab and the program that emulates its machine.
package emulator

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
)

// Emulator boots Linux on a software CPU that can run KVM.
type Emulator interface {
	Spec() Spec
	// Fetch returns the build to run, which it may first download into the cache.
	Fetch(ctx context.Context, progress io.Writer) Emulator
	// CheckCPU returns the emulator's complaint about a value for Boot.CPU. Start reports a missing emulator.
	CheckCPU(ctx context.Context, cpu string) error
	// Start returns the emulator's process and the host's end of a byte stream to the lab's init.
	Start(Boot) (Process, net.Conn, error)
	// Connect runs in the lab's init. It returns that end of the stream once KVM can run guests.
	Connect() (io.ReadWriteCloser, error)
}

// Spec is what is known of an emulator without running it.
type Spec struct {
	// Name is for messages, Program is looked for on PATH, and Install says how to get it.
	Name, Program, Install string
	// Drivers are what the lab's kernel needs.
	Drivers []kernel.Driver
	// LesserCPU is another model of DefaultCPU's vendor, with fewer features.
	LesserCPU string
	// DiskDevice is where the lab has Boot.Disk, with DiskDrivers. It is empty if the emulator attaches none.
	DiskDevice  string
	DiskDrivers []kernel.Driver
}

// DefaultCPU stands for an emulator's most capable CPU.
const DefaultCPU = "max"

// Boot is the machine to start.
type Boot struct {
	Kernel *kernel.Kernel
	// Cmdline follows the emulator's own kernel parameters.
	Cmdline   string
	CPU       string
	MemoryMiB int
	// Disk, if set, is a file or a block device to attach read-only.
	Disk string
	// Pack returns the initramfs for the Platform that the emulator provides. The emulator closes it.
	Pack func(platform.Platform) (*os.File, error)
	// Console receives the kernel's console and the emulator's own messages.
	Console io.Writer
}

// Process is a running emulator, such as a *child.Group. It must not outlive the program that started it.
type Process interface {
	PID() int
	Kill()
	Exited() <-chan struct{}
	Ending() string
}

// Await polls done in the lab's init. It has no timeout, because init cannot yet know the lab's run-queue delay. The
// host's watchdog ends a boot that hangs, and quotes the console.
func Await(what string, done func() bool) {
	defer time.AfterFunc(30*time.Second, func() { fmt.Fprintln(os.Stderr, "lab: still waiting for", what) }).Stop()
	for !done() {
		time.Sleep(10 * time.Millisecond)
	}
}
