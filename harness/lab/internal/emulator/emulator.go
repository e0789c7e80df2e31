// Package emulator is the interface between the lab and the program that emulates its machine.
package emulator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
)

// Emulator boots Linux on a software CPU that can run KVM.
type Emulator interface {
	Spec() Spec
	// Fetch returns the build to run, which it may first download or build into the cache.
	Fetch(ctx context.Context, progress io.Writer) (Emulator, error)
	// CheckCPU returns the emulator's complaint about a value for Boot.CPU. Start reports a missing emulator.
	CheckCPU(ctx context.Context, cpu string) error
	// OtherCPU returns a value for Boot.CPU that differs from cpu in that way, or nothing if the emulator has none.
	OtherCPU(cpu string, difference platform.Difference) string
	// Start returns the emulator's process and the host's end of a byte stream to the lab's init.
	Start(Boot) (Process, net.Conn, error)
	// Connect runs in the lab's init. It returns that end of the stream once KVM can run guests.
	Connect() (io.ReadWriteCloser, error)
}

// Spec is what is known of an emulator without running it.
type Spec struct {
	// Name is for messages, and Host is the CPU's vendor, as --lab-host names it.
	Name, Host string
	// Programs must be on PATH: the emulator, or else the tools that build it. Install says how to get them.
	Programs []string
	Install  string
	// Drivers are what the lab's kernel needs.
	Drivers []kernel.Driver
	// DiskDevice is where the lab has Boot.Disk, with DiskDrivers. It is empty if the emulator attaches none.
	DiskDevice  string
	DiskDrivers []kernel.Driver
}

// Missing returns those of Programs that are not on PATH.
func (s Spec) Missing() (missing []string) {
	for _, program := range s.Programs {
		if _, err := exec.LookPath(program); err != nil {
			missing = append(missing, program)
		}
	}
	return missing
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
	// Beside, unless it is zero, is the process whose core this one is to share. Nice is its nice value.
	Beside, Nice int
	// Checkpoint, if set, is what a Saver has written of the same machine, which then goes on from there.
	Checkpoint *os.File
}

// Process is a running emulator, such as a *child.Group. It must not outlive the program that started it.
type Process interface {
	PID() int
	Kill()
	Exited() <-chan struct{}
	Ending() string
}

// Counter is a Process whose lab counts time in instructions, and so is never late on a busy host.
type Counter interface {
	// Time returns the time that has passed in the lab.
	Time() time.Duration
}

// Saver is a Process that can write a checkpoint of its machine.
type Saver interface {
	// Save ends the machine.
	Save(ctx context.Context, path string) error
}

// SocketPair returns both ends of a stream to a child.
func SocketPair() (ours net.Conn, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("create a channel: %w", err)
	}
	file, theirs := os.NewFile(uintptr(pair[0]), "channel"), os.NewFile(uintptr(pair[1]), "channel")
	defer file.Close()
	if ours, err = net.FileConn(file); err != nil {
		return nil, nil, errors.Join(fmt.Errorf("create a channel: %w", err), theirs.Close())
	}
	return ours, theirs, nil
}

// Launch runs cmd with the emulator's end of the channel as descriptor 3, before its other files. It returns the other end.
func Launch(cmd *exec.Cmd, console io.Writer, start func() (release func(), err error)) (*child.Group, net.Conn, error) {
	channel, theirs, err := SocketPair()
	if err != nil {
		return nil, nil, err
	}
	defer theirs.Close()
	cmd.ExtraFiles = append([]*os.File{theirs}, cmd.ExtraFiles...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = console, console, 5*time.Second
	// In its own process group the emulator misses a terminal's Ctrl-C, so the caller can still collect its results.
	process, err := child.StartGroup(cmd, unix.SIGKILL, start)
	if err != nil {
		return nil, nil, errors.Join(err, channel.Close())
	}
	return process, channel, nil
}

// Await polls done in the lab's init. It has no timeout, because init cannot yet know the lab's run-queue delay. The
// host's watchdog ends a boot that hangs, and quotes the console.
func Await(what string, done func() bool) {
	defer time.AfterFunc(30*time.Second, func() { fmt.Fprintln(os.Stderr, "lab: still waiting for", what) }).Stop()
	for !done() {
		time.Sleep(10 * time.Millisecond)
	}
}
