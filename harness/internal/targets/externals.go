package targets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/internal/targets/cloudhypervisor"
	"github.com/clonecheck/clonecheck/harness/internal/targets/crosvm"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
	"github.com/clonecheck/clonecheck/harness/internal/targets/firecracker"
	"github.com/clonecheck/clonecheck/harness/internal/targets/openvmm"
	"github.com/clonecheck/clonecheck/harness/internal/targets/qemu"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/vmm/backend"
)

// externalVMM is someone else's VMM, with an adapter of ours.
type externalVMM struct {
	vmm     external.VMM
	program string
	// install completes "PROGRAM is not on PATH; ". The default is the VMM's Upgrade.
	install string
	drivers []kernel.Driver
	// onARM64 is the program there. It is empty if the adapter is for x86-64 alone.
	onARM64 string
	// emulates says that it runs on TCG where there is no KVM.
	emulates bool
	// firmware, if set, lists the files that it loads.
	firmware func(ctx context.Context, program string) ([]string, error)
}

var externalVMMs = map[string]externalVMM{
	"qemu": {
		vmm: qemu.VMM, program: "qemu-system-x86_64", onARM64: "qemu-system-aarch64", emulates: true, firmware: qemu.Firmware,
		install: "install QEMU (Debian and Ubuntu: apt-get install qemu-system-x86; Fedora: dnf install qemu-system-x86-core)",
	},
	"firecracker": {vmm: firecracker.VMM, program: "firecracker", onARM64: "firecracker"},
	"openvmm":     {vmm: openvmm.VMM, program: "openvmm"},
	"crosvm": {
		vmm: crosvm.VMM, program: "crosvm",
		drivers: []kernel.Driver{
			{Option: "VIRTIO_PCI", Module: "virtio_pci", Purpose: "crosvm's virtio consoles"},
			{Option: "VIRTIO_CONSOLE", Module: "virtio_console", Purpose: "talking to the agent on crosvm"},
		},
	},
	"cloud-hypervisor": {
		vmm: cloudhypervisor.VMM, program: "cloud-hypervisor", onARM64: "cloud-hypervisor",
		drivers: []kernel.Driver{
			{Option: "PVH", Purpose: "booting a vmlinux on Cloud Hypervisor", Only: arch.AMD64},
			{Option: "VIRTIO_PCI", Module: "virtio_pci", Purpose: "Cloud Hypervisor's vsock device"},
		},
	},
}

// ExternalNames lists the targets that are other people's VMMs.
func ExternalNames() []string { return slices.Sorted(maps.Keys(externalVMMs)) }

// ExternalProgram returns the name of an external VMM's program on PATH.
func ExternalProgram(name string) string {
	return cmp.Or(externalVMMs[name].on(runtime.GOARCH).program, externalVMMs[name].program)
}

// on returns the VMM as it is on an architecture.
func (p externalVMM) on(architecture string) externalVMM {
	if arch.OrNative(architecture) == arch.ARM64 {
		p.program, p.firmware = p.onARM64, nil
		p.install = strings.NewReplacer("x86-core", "aarch64-core", "x86", "arm").Replace(p.install)
	}
	return p
}

func (c Choice) resolveExternal(ctx context.Context, p externalVMM) (_ *Target, err error) {
	if p.vmm, err = p.vmm.In(c.Mode); err != nil {
		return nil, err
	}
	t := &Target{Report: reports.Target{Name: c.Name, Version: "unknown", Backend: "kvm"}, Drivers: slices.Concat(p.drivers, p.vmm.Mode.Drivers), HugePages: p.vmm.Mode.HugePages}
	if p = p.on(c.Architecture); p.program == "" {
		t.Unavailable = "the adapter of " + c.Name + " is for x86-64 alone"
		return t, nil
	}
	var settings string
	if c.VMMConfig != "" {
		content, err := p.vmm.CheckSettings(c.VMMConfig)
		if err == nil {
			settings, err = filepath.Abs(c.VMMConfig)
		}
		if err != nil {
			return nil, err
		}
		t.Files, t.Report.Settings = []string{settings}, content.String()
		if len(content.PageServer) > 0 {
			t.Programs = []string{content.PageServer[0]}
		}
	}
	program, err := child.Find(cmp.Or(c.VMMPath, p.program))
	switch {
	case c.isForeign() && c.VMMPath == "" && p.emulates:
		// The one on PATH would be this host's.
		t.inRoot = "usr/bin/" + p.program
		program = t.inRoot
	case err != nil:
		if t.Unavailable = fmt.Sprintf("%s is not on PATH; %s, or name it with --vmm-path", p.program, cmp.Or(p.install, p.vmm.Upgrade)); c.VMMPath != "" {
			t.Unavailable = fmt.Sprintf("--vmm-path must name the program %s: %v", p.program, err)
		}
		return t, nil
	default:
		t.program, t.Programs = program, []string{program}
	}
	if c.RestoreVMMPath != "" {
		if t.restorer, err = child.Find(c.RestoreVMMPath); err != nil {
			t.Unavailable = fmt.Sprintf("--restore-vmm-path must name another build of %s: %v", p.program, err)
			return t, nil
		}
		t.Programs = append(t.Programs, t.restorer)
	}
	builds := slices.Clone(t.Programs)
	if find := p.vmm.Mode.Companion; find != nil {
		for _, build := range builds {
			companion, err := child.Find(find(build))
			if err != nil {
				t.Unavailable = fmt.Sprintf("--mode %s needs the program %s: %v", c.Mode, find(build), err)
				return t, nil
			}
			t.Programs = append(t.Programs, companion)
		}
	}
	wantsLab := c.Lab == lab.Always || c.Lab == lab.Auto && c.OnKVM
	if p.emulates && !wantsLab && errors.Is(ProbeKVM(), backend.ErrAbsent) {
		t.Report.Backend = platform.TCG
	} else {
		t.placeOnKVM(c.Lab)
	}
	if t.InLab() && p.firmware != nil {
		for _, build := range builds {
			firmware, err := p.firmware(ctx, build)
			if err != nil {
				return nil, fmt.Errorf("finding the firmware of %s: %w", build, err)
			}
			t.Files = append(t.Files, firmware...)
		}
	}
	t.Adapter = []string{worker.Self, Role, c.Name + ":" + c.Mode, program, settings, t.Report.Backend, t.restorer}
	return t, nil
}
