package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/harness/lab/internal/emulator"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/internal/apt"
	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/internal/cache"
)

// ARM is qemu-system-aarch64, whose software CPU has EL2 and a GICv3. It runs on any host.
type ARM struct{ install }

// NewARM returns the one on PATH.
func NewARM() ARM {
	return ARM{install{program: "qemu-system-aarch64", debianPackage: "qemu-system-arm"}}
}

// Spec implements emulator.Emulator. It lists no program, since Fetch can do without one.
func (q ARM) Spec() emulator.Spec {
	return emulator.Spec{
		Name: "QEMU", Host: arch.ARM64, Drivers: kernel.LabDrivers,
		DiskDevice: "/dev/vda", DiskDrivers: []kernel.Driver{{Option: "VIRTIO_BLK", Module: "virtio_blk", Purpose: "a disk in the lab"}},
		Install: "Debian and Ubuntu: apt-get install " + q.debianPackage + "; Fedora: dnf install qemu-system-aarch64-core",
	}
}

// OtherCPU implements emulator.Emulator.
func (ARM) OtherCPU(string, platform.Difference) string { return "" }

// CheckCPU implements emulator.Emulator. There may be no QEMU yet, so its complaint comes with the lab's start.
func (ARM) CheckCPU(context.Context, string) error { return nil }

// Fetch implements emulator.Emulator.
func (q ARM) Fetch(ctx context.Context, progress io.Writer) (_ emulator.Emulator, err error) {
	if q.major() >= soundVersion {
		return q, nil
	}
	if q.root, err = q.cached(ctx, "lab-qemu-arm", "the emulator of the arm64 lab", progress, install.fetchBackport); err != nil {
		return nil, fmt.Errorf("the arm64 lab needs %s %d or later on PATH (%s): %w", q.program, soundVersion, q.Spec().Install, err)
	}
	return q, nil
}

// FetchRoot returns a folder with Debian's QEMU for arm64 hosts, and its libraries.
func (q ARM) FetchRoot(ctx context.Context, progress io.Writer) (string, error) {
	return q.cached(ctx, "lab-root-arm64", "QEMU and libraries to run in the arm64 lab", progress, func(into install, ctx context.Context, release string) error {
		return into.unpack(ctx, release, arch.ARM64)
	})
}

func (q ARM) cached(ctx context.Context, name, what string, progress io.Writer, fetch func(install, context.Context, string) error) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	return cache.Fill(ctx, name, progress, func(staging string) error {
		release := apt.Debian()
		if release == "" {
			return errors.New("clonecheck can fetch it only on Debian")
		}
		fmt.Fprintf(progress, "Downloading %s into %s; nothing is installed.\n", what, cache.Location())
		return fetch(install{q.program, q.debianPackage, staging}, ctx, release)
	})
}

// Start implements emulator.Emulator.
func (q ARM) Start(boot emulator.Boot) (emulator.Process, net.Conn, error) {
	var host platform.Platform
	host.Architecture = arch.ARM64
	initrd, err := boot.Pack(host.OnTCG().With(platform.SingleCPU))
	if err != nil {
		return nil, nil, err
	}
	defer initrd.Close()
	cpu := strings.Split(boot.CPU, ",")
	if cpu[0] == emulator.DefaultCPU {
		// For speed: a cheap cipher for pointer authentication, short vectors and four levels of paging. KVM gives no guest SME.
		cpu = slices.Insert(cpu, 1, "pauth-impdef=on", "sve256=on", "sme=off", "lpa2=off")
	}
	return q.start(boot, initrd,
		"-machine", "virt,virtualization=on,gic-version=3", "-accel", "tcg,thread=single", "-cpu", strings.Join(cpu, ","), "-smp", "1",
		"-kernel", boot.Kernel.ELF, "-append", "console=ttyAMA0 "+boot.Cmdline)
}

// Connect implements emulator.Emulator.
func (ARM) Connect() (io.ReadWriteCloser, error) {
	if _, err := os.Stat("/dev/kvm"); err != nil {
		return nil, errors.New("there is no /dev/kvm; the kernel needs CONFIG_KVM, and the emulated CPU EL2")
	}
	return openPort(), nil
}
