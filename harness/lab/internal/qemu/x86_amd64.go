package qemu

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/harness/lab/internal/emulator"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

// X86 is qemu-system-x86_64, whose software CPU emulates AMD SVM with nested paging.
type X86 struct{ install }

// NewX86 returns the one on PATH.
func NewX86() X86 {
	return X86{install{program: "qemu-system-x86_64", debianPackage: "qemu-system-x86"}}
}

// Spec implements emulator.Emulator.
func (q X86) Spec() emulator.Spec {
	return emulator.Spec{
		Name: "QEMU", Host: "amd", Programs: []string{q.program}, Drivers: kernel.LabDrivers,
		DiskDevice: "/dev/vda", DiskDrivers: []kernel.Driver{{Option: "VIRTIO_BLK", Module: "virtio_blk", Purpose: "a disk in the lab"}},
		Install: "Debian and Ubuntu: apt-get install " + q.debianPackage + "; Fedora: dnf install qemu-system-x86-core",
	}
}

// OtherCPU implements emulator.Emulator.
func (X86) OtherCPU(_ string, difference platform.Difference) string {
	if difference != platform.LesserModel {
		return ""
	}
	// The features of AMD's family 15h. QEMU's own model of it does not finish booting Linux.
	return "max,family=21,model=1,avx2=off,fma=off,f16c=off,bmi1=off,bmi2=off,movbe=off,adx=off,vaes=off,pku=off"
}

// Fetch implements emulator.Emulator. It never fails, since the QEMU on PATH will do.
func (q X86) Fetch(ctx context.Context, progress io.Writer) (emulator.Emulator, error) {
	return X86{q.sound(ctx, progress)}, nil
}

// CheckCPU implements emulator.Emulator for a value of -cpu.
func (q X86) CheckCPU(ctx context.Context, cpu string) error {
	if cpu == emulator.DefaultCPU {
		return nil
	}
	cmd := exec.CommandContext(ctx, q.program, "-machine", "q35", "-accel", "tcg", "-cpu", cpu,
		"-nodefaults", "-no-user-config", "-display", "none", "-S", "-monitor", "stdio")
	cmd.Stdin = strings.NewReader("quit\n")
	_, err := cmd.Output()
	if refused, ok := errors.AsType[*exec.ExitError](err); ok {
		return fmt.Errorf("%s", bytes.TrimSpace(refused.Stderr))
	}
	return nil
}

// Start implements emulator.Emulator.
func (q X86) Start(boot emulator.Boot) (emulator.Process, net.Conn, error) {
	if _, err := exec.LookPath(q.program); err != nil {
		return nil, nil, fmt.Errorf("%s is not on PATH; install QEMU (%s)", q.program, q.Spec().Install)
	}
	image, err := bootImage(boot.Kernel)
	if err != nil {
		return nil, nil, err
	}
	// Packing fills the interval over which the TSC is measured.
	tscKHz := MeasureTSC()
	host := platform.Platform{}.OnTCG().With(platform.SingleCPU)
	if q.major() < soundVersion {
		host = host.With(platform.DropsInterruptShadow, platform.HidesXSAVE)
	}
	initrd, err := boot.Pack(host)
	if err != nil {
		return nil, nil, err
	}
	defer initrd.Close()

	cmdline := []string{
		"console=ttyS0",
		// KVM keeps the kernel's first estimate of the TSC rate, which is often wrong under emulation.
		fmt.Sprintf("tsc_early_khz=%d", tscKHz()),
		// The TSC is the host's own. The emulated timers that the clocksource watchdog compares it with are late under load.
		"tsc=reliable", "no_timer_check",
		boot.Cmdline,
	}
	// TCG runs REP MOVSB byte by byte, and a fifth level of paging slows every nested walk. The caller's own features
	// come later, and so win.
	cpu := slices.Insert(strings.Split(boot.CPU, ","), 1, "erms=off", "fsrm=off", "la57=off")
	if cpu[0] == emulator.DefaultCPU {
		// With these KVM intercepts PAUSE, so a vCPU that spins yields the lab's one CPU. TCG has the intercept, but not its filter.
		// They would also force a feature that the caller adds and TCG lacks.
		if !host.Has(platform.DropsInterruptShadow) && !addsFeature().MatchString(boot.CPU) {
			cpu = slices.Insert(cpu, 1, "pause-filter=on", "pfthreshold=on", "x-force-features=on")
		}
		// QEMU's versions differ in these, and KVM derives features from them that a stored snapshot needs.
		cpu = slices.Insert(cpu, 1, "family=15", "model=107", "stepping=1")
	}
	return q.start(boot, initrd,
		"-machine", "q35,sata=off,smbus=off", "-accel", "tcg,thread=single", "-cpu", strings.Join(cpu, ","),
		// With more than one CPU, QEMU's SVM makes guests triple-fault.
		"-smp", "1",
		"-kernel", image, "-append", strings.Join(cmdline, " "))
}

var addsFeature = lazy.Regexp(`,(\+|[^-,][^=,]*(,|$|=(on|true|yes)))`)

// Connect implements emulator.Emulator.
func (X86) Connect() (io.ReadWriteCloser, error) {
	if _, err := os.Stat("/dev/kvm"); err != nil {
		return nil, errors.New("there is no /dev/kvm; the kernel needs CONFIG_KVM_AMD, and the emulated CPU svm and npt")
	}
	emulator.AwaitTSC()
	return openPort(), nil
}

// bootImage prefers the vmlinux, which QEMU can start only at a PVH entry point.
func bootImage(k *kernel.Kernel) (string, error) {
	file, err := elf.Open(k.ELF)
	if err != nil {
		return "", fmt.Errorf("read the kernel: %w", err)
	}
	defer file.Close()
	// The note's type, XEN_ELFNOTE_PHYS32_ENTRY, and its name.
	pvhNote := []byte("\x12\x00\x00\x00Xen\x00")
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_NOTE {
			if notes, err := io.ReadAll(segment.Open()); err == nil && bytes.Contains(notes, pvhNote) {
				return k.ELF, nil
			}
		}
	}
	if k.BzImage == "" {
		return "", fmt.Errorf("the kernel %s lacks CONFIG_PVH, which QEMU needs to boot a vmlinux; give --kernel its bzImage", k.Image)
	}
	return k.BzImage, nil
}
