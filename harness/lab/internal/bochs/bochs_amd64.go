// Package bochs runs the lab on Bochs, which emulates Intel VMX. The build that it makes has a machine of the lab's
// own, which is in source/lab.cc.
package bochs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/lab/internal/emulator"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
)

// Bochs implements emulator.Emulator. The zero value must be fetched before it can start.
type Bochs struct{ path string }

// Spec implements emulator.Emulator.
func (Bochs) Spec() emulator.Spec {
	return emulator.Spec{Name: "Bochs", Host: "intel", Programs: tools, Install: install, Drivers: kernel.IntelLabDrivers}
}

// Fetch implements emulator.Emulator.
func (Bochs) Fetch(ctx context.Context, progress io.Writer) (emulator.Emulator, error) {
	path, err := cached(ctx, tarball, progress)
	return Bochs{path}, err
}

// CheckCPU implements emulator.Emulator.
func (Bochs) CheckCPU(_ context.Context, text string) error {
	_, err := parseCPU(text)
	return err
}

// OtherCPU implements emulator.Emulator.
func (Bochs) OtherCPU(text string, difference platform.Difference) string {
	c, _ := parseCPU(text) // CheckCPU has passed it.
	switch difference {
	case platform.LesserModel:
		c.model = ivyBridge
	case platform.OtherTSCRate:
		// KVM can imitate a faster TSC without scaling, and so would accept the snapshot on any CPU. It cannot imitate a slower one.
		if c.ips = c.ips / 4e6 * 5e6; c.ips > maxIPS {
			return ""
		}
	default:
		return ""
	}
	return c.String()
}

var kernelParameters = []string{
	"console=ttyS0", "pci=off", "swiotlb=1",
	// The machine has no other clock that is as good as the TSC. lab.cc looks for idle CPUs in HLT.
	"tsc=reliable", "no_timer_check", "idle=halt",
	// Bochs exits at a triple fault.
	"reboot=triple",
}

// Start implements emulator.Emulator.
func (b Bochs) Start(boot emulator.Boot) (_ emulator.Process, _ net.Conn, err error) {
	if b.path == "" {
		return nil, nil, errors.New("the emulator has not been fetched")
	}
	c, err := parseCPU(boot.CPU)
	if err != nil {
		return nil, nil, err
	}
	host := platform.Platform{}.OnBochs()
	if c.count == 1 {
		host = host.With(platform.SingleCPU)
	}
	initramfs, err := boot.Pack(host)
	if err != nil {
		return nil, nil, err
	}
	defer initramfs.Close()
	info, err := initramfs.Stat()
	if err != nil {
		return nil, nil, err
	}
	var clock, ram, bios, vgaBIOS *os.File
	for _, file := range []**os.File{&clock, &ram, &bios, &vgaBIOS} {
		var fd int
		if fd, err = unix.MemfdCreate("bochs", unix.MFD_CLOEXEC); err != nil {
			return nil, nil, fmt.Errorf("create a file in memory: %w", err)
		}
		*file = os.NewFile(uintptr(fd), "bochs")
		defer func() {
			// Bochs has its own descriptors by then, and only the clock is read again.
			if *file != clock || err != nil {
				_ = (*file).Close()
			}
		}()
	}
	cmdline := fmt.Sprintf("%s tsc_early_khz=%d %s", strings.Join(kernelParameters, " "), c.ips/1000, boot.Cmdline)
	memory, err := load(ram, boot.Kernel.ELF, cmdline, uint64(info.Size()), uint64(boot.MemoryMiB)*mebibyte)
	if err != nil {
		return nil, nil, err
	}
	_, err = bios.Write(firmware(c.count, memory.entry))
	// Bochs insists on a VGA BIOS. Nothing runs this one.
	if err := errors.Join(err, vgaBIOS.Truncate(512), clock.Truncate(8)); err != nil {
		return nil, nil, err
	}

	cmd := exec.Command(b.path, "-q", "-f", os.DevNull,
		// Linux reads MSRs that Bochs lacks before it can handle a fault. They read as zero.
		fmt.Sprintf("cpu: model=%s, count=1:%d:1, ips=%d, quantum=32, ignore_bad_msrs=1, reset_on_triple_fault=0", c.model, c.count, c.ips),
		// Bochs's start takes the square of the number of blocks.
		fmt.Sprintf("memory: guest=%[1]d, host=%[1]d, block_size=8192", memory.top/mebibyte),
		"romimage: file=/proc/self/fd/5", "vgaromimage: file=/proc/self/fd/6",
		"optramimage1: file=/proc/self/fd/7, address=0", fmt.Sprintf("optramimage2: file=/proc/self/fd/8, address=%#x", memory.initramfs),
		"clock: sync=none, time0=utc", "vga: extension=none, realtime=0", "ata0: enabled=0", "ata1: enabled=0", "info: action=ignore", "panic: action=fatal",
		"plugin_ctrl: serial=0, parallel=0, speaker=0, biosdev=0, extfpuirq=0")
	// With this, glibc asks for huge pages for the lab's RAM and for Bochs's trace cache.
	cmd.Env = []string{"GLIBC_TUNABLES=glibc.malloc.hugetlb=1"}
	cmd.ExtraFiles = []*os.File{clock, bios, vgaBIOS, ram, initramfs}
	group, channel, err := emulator.Launch(cmd, boot.Console, func() (func(), error) { return func() { _ = clock.Close() }, cmd.Start() })
	return process{group, clock}, channel, err
}

// Connect implements emulator.Emulator.
func (Bochs) Connect() (io.ReadWriteCloser, error) {
	if _, err := os.Stat("/dev/kvm"); err != nil {
		return nil, errors.New("there is no /dev/kvm; the kernel needs CONFIG_KVM_INTEL")
	}
	// A halted vCPU would spin for up to 200 µs, all of which Bochs would emulate. A module gets no kernel parameters here.
	if err := os.WriteFile("/sys/module/kvm/parameters/halt_poll_ns", []byte("0"), 0); err != nil {
		return nil, err
	}
	emulator.AwaitTSC()
	return openChannel()
}

// process implements emulator.Counter.
type process struct {
	*child.Group
	// clock holds the lab's time in microseconds, until Bochs ends.
	clock *os.File
}

func (p process) Time() time.Duration {
	var count [8]byte
	_, _ = p.clock.ReadAt(count[:], 0) // Once it is closed, nothing waits for the lab.
	return time.Duration(le.Uint64(count[:])) * time.Microsecond
}
