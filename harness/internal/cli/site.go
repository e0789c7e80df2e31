package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/guest"
	"github.com/clonecheck/clonecheck/harness/internal/hostinfo"
	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/harness/internal/scratch"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm"
)

// siteFlags say which VMM runs which guest, and where.
type siteFlags struct {
	target                   string
	vmmPath, vmmConfig       string
	lab, labCPU, labCarry    string
	kernel, initramfs, agent string
}

func (f *siteFlags) register(cmd *cobra.Command) {
	f.registerPlace(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.target, "target", "kvm", "the VMM: "+strings.Join(targetNames(), ", ")+", exec:PATH or unix:SOCKET")
	flags.StringVar(&f.vmmPath, "vmm-path", "", "the program of QEMU, Firecracker or Cloud Hypervisor (default: the one on PATH)")
	flags.StringVar(&f.vmmConfig, "vmm-config", "", "a JSON file with your own settings for that VMM")
	flags.StringVar(&f.labCarry, "lab-carry", "", "more programs, files and folders that the target needs in the lab, with commas")
	flags.StringVar(&f.initramfs, "initramfs", "", "your own initramfs, whose /init starts an agent")
	flags.StringVar(&f.agent, "agent", "", "your own agent, in place of the reference one")
	_ = cmd.RegisterFlagCompletionFunc("target", cobra.FixedCompletions(targetNames(), cobra.ShellCompDirectiveNoFileComp))
}

// registerPlace adds only the flags that choose the host and the kernel.
func (f *siteFlags) registerPlace(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.lab, "lab", "auto", "use the emulated KVM host: auto, always or never")
	flags.StringVar(&f.labCPU, "lab-cpu", "max", "the lab's CPU, as for QEMU's -cpu")
	flags.StringVar(&f.kernel, "kernel", "", "a vmlinux or bzImage, or reference or distribution (default: the first of those two at hand)")
	_ = cmd.RegisterFlagCompletionFunc("lab", cobra.FixedCompletions(labModes, cobra.ShellCompDirectiveNoFileComp))
}

var labModes = []string{"auto", "always", "never"}

// site is a target with a guest and a place to run it.
type site struct {
	runner.Site
	target target
	guest  reports.Guest
	// workers is how many cases can run at once without disturbing each other.
	workers int
	scratch *scratch.Dir
}

// Close removes the site's scratch files.
func (s *site) Close() {
	if s.scratch != nil {
		s.scratch.Close()
	}
}

// open prepares the site. If this host cannot run the target, it stops early with target.unavailable set.
func (f *siteFlags) open(ctx context.Context, progress io.Writer, image guest.Config) (_ *site, err error) {
	s := &site{workers: 1, guest: reports.Guest{Agent: "reference"}}
	if s.target, err = f.resolveTarget(); err != nil {
		return nil, err
	}
	inLab, err := f.useLab(&s.target, progress)
	if err != nil || s.target.unavailable != "" {
		return s, err
	}
	found, err := kernel.Find(ctx, kernel.Options{Path: f.kernel, Fetch: true, Progress: progress})
	if err != nil {
		return nil, err
	}
	if _, err := found.Modules(s.target.drivers...); err != nil {
		return nil, err
	}
	if s.scratch, err = scratch.New(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	s.Adapter, s.Scratch, s.guest.Kernel = s.target.adapter, s.scratch.Path, found.Release
	image.Kernel, image.Initramfs, image.Agent = found, f.initramfs, f.agent
	if s.Guest, s.guest.Image, err = guest.Build(image, s.Scratch); err != nil {
		return nil, err
	}
	if f.agent != "" {
		s.guest.Agent = f.agent
	} else if f.initramfs != "" {
		s.guest.Agent = "the one in " + f.initramfs
	}
	if !inLab {
		return s, nil
	}
	if err := s.target.carry(f.labCarry); err != nil {
		return nil, err
	}
	// A kernel that is fine for a guest need not be able to host one.
	host := found
	if _, lacking := found.Modules(kernel.LabDrivers...); lacking != nil {
		if host, err = kernel.Find(ctx, kernel.Options{Fetch: true, Progress: progress}); err != nil {
			return nil, errors.Join(lacking, err)
		}
	}
	s.Lab = &lab.Config{Kernel: host, CPU: f.labCPU, Programs: s.target.programs, Files: s.target.files}
	// Each lab takes one core.
	s.workers = min(runtime.NumCPU(), 2)
	return s, nil
}

// useLab decides where the target runs, and never turns to the lab in silence.
func (f *siteFlags) useLab(t *target, progress io.Writer) (bool, error) {
	switch {
	case !slices.Contains(labModes, f.lab):
		return false, fmt.Errorf("--lab is %q; use auto, always or never", f.lab)
	case f.lab == "always" && t.neverInLab:
		return false, fmt.Errorf("--target %s cannot run in the lab; leave out --lab always", f.target)
	case t.unavailable != "":
		return false, nil
	case f.lab == "always":
		fmt.Fprintln(progress, "Using the lab, an emulated KVM host, as --lab always asks.")
		return true, nil
	case !t.needsKVM:
		return false, nil
	}
	err := probeKVM()
	switch {
	case err == nil:
	case !errors.Is(err, backend.ErrAbsent):
		// A runner that has lost its access must not turn green in emulation.
		t.unavailable = err.Error()
	case f.lab == "never":
		t.unavailable = err.Error() + "; --lab auto would use the emulated host"
	default:
		fmt.Fprintf(progress, "Using the lab, an emulated KVM host: %v.\n", err)
		return true, nil
	}
	return false, nil
}

// probeKVM wraps backend.ErrAbsent if this host has no KVM that runs ordinary guests.
func probeKVM() error {
	hypervisor, err := kvm.Open()
	flags := hostinfo.Read().Flags
	hardware := slices.Contains(flags, "vmx") || slices.Contains(flags, "svm")
	if err == nil {
		hypervisor.Close()
	}
	if err == nil && !hardware {
		// Such a KVM is a software one, which needs guest kernels made for it.
		return fmt.Errorf("%w: this CPU has neither VMX nor SVM behind its /dev/kvm", backend.ErrAbsent)
	}
	return err
}
