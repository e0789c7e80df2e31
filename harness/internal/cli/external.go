package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/harness/internal/targets/cloudhypervisor"
	"github.com/clonecheck/clonecheck/harness/internal/targets/firecracker"
	"github.com/clonecheck/clonecheck/harness/internal/targets/qemu"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/vmm/backend"
)

// externalVMM is someone else's VMM, with an adapter of ours.
type externalVMM struct {
	program string
	// install completes "PROGRAM is not on PATH; ".
	install string
	drivers []kernel.Driver
	serve   func(program, settings, backend string) error
}

var externalVMMs = map[string]externalVMM{
	"qemu": {
		program: "qemu-system-x86_64", serve: qemu.Serve,
		install: "install QEMU (Debian and Ubuntu: apt-get install qemu-system-x86; Fedora: dnf install qemu-system-x86-core)",
	},
	"firecracker": {
		program: "firecracker", install: "get a release from github.com/firecracker-microvm/firecracker",
		serve: func(program, settings, _ string) error { return firecracker.Serve(program, settings) },
	},
	"cloud-hypervisor": {
		program: "cloud-hypervisor", install: "get a release from github.com/cloud-hypervisor/cloud-hypervisor",
		drivers: []kernel.Driver{
			{Option: "PVH", Purpose: "booting a vmlinux on Cloud Hypervisor"},
			{Option: "VIRTIO_PCI", Module: "virtio_pci", Purpose: "Cloud Hypervisor's vsock device"},
		},
		serve: func(program, settings, _ string) error { return cloudhypervisor.Serve(program, settings) },
	},
}

func (f *siteFlags) resolveExternal(vmm externalVMM) (target, error) {
	t := target{report: reports.Target{Name: f.target, Version: "unknown", Backend: "kvm"}, needsKVM: true, drivers: vmm.drivers}
	var settings string
	if f.vmmConfig != "" {
		info, err := os.Stat(f.vmmConfig)
		if err == nil && !info.Mode().IsRegular() {
			err = fmt.Errorf("%s is not a regular file", f.vmmConfig)
		}
		if err == nil {
			settings, err = filepath.Abs(f.vmmConfig)
		}
		if err != nil {
			return t, fmt.Errorf("--vmm-config: %w", err)
		}
		t.files = []string{settings}
	}
	program, err := findProgram(cmp.Or(f.vmmPath, vmm.program))
	if err != nil {
		if t.unavailable = fmt.Sprintf("%s is not on PATH; %s, or name it with --vmm-path", vmm.program, vmm.install); f.vmmPath != "" {
			t.unavailable = fmt.Sprintf("--vmm-path must name the program %s: %v", vmm.program, err)
		}
		return t, nil
	}
	if f.target == "qemu" && f.lab == "always" {
		firmware, err := qemu.Firmware(context.Background(), program)
		if err != nil {
			return t, fmt.Errorf("finding QEMU's firmware: %w", err)
		}
		t.files = append(t.files, firmware...)
	} else if f.target == "qemu" && errors.Is(probeKVM(), backend.ErrAbsent) {
		t.needsKVM, t.report.Backend = false, "tcg"
	}
	t.adapter, t.programs = []string{runner.Self, externalAdapter, f.target, program, settings, t.report.Backend}, []string{program}
	return t, nil
}

// findProgram returns the absolute path of a program, which a bare name has on PATH.
func findProgram(name string) (string, error) {
	program, err := exec.LookPath(name)
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return "", err
	}
	return filepath.Abs(program)
}

const externalAdapter = "external-adapter"

func externalAdapterCommand() *cobra.Command {
	return &cobra.Command{
		Use: externalAdapter + " TARGET PROGRAM SETTINGS BACKEND", Hidden: true, Args: cobra.ExactArgs(4),
		RunE: func(_ *cobra.Command, args []string) error {
			vmm, ok := externalVMMs[args[0]]
			if !ok {
				return fmt.Errorf("unknown target %q", args[0])
			}
			return vmm.serve(args[1], args[2], args[3])
		},
	}
}
