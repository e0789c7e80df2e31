package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/targets"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/reports"
)

// listValue is a string flag whose values add up. The first one replaces the default.
type listValue struct {
	text      *string
	separator string
	given     bool
}

func (v *listValue) String() string { return *v.text }
func (v *listValue) Type() string   { return "string" }

func (v *listValue) Set(value string) error {
	switch {
	case !v.given || *v.text == "":
		*v.text, v.given = value, true
	case value != "":
		*v.text += v.separator + value
	}
	return nil
}

func listVar(flags *pflag.FlagSet, text *string, name, separator, usage string) {
	flags.Var(&listValue{text: text, separator: separator}, name, usage+"; may be repeated")
}

// siteFlags say which VMM runs which guest, and where.
type siteFlags struct {
	setup.Options
	labCarry string
}

// register adds all of them.
func (f *siteFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.Target.Name, "target", "kvm", "the VMM: "+strings.Join(targets.Names(), ", ")+", exec:PATH or unix:SOCKET")
	f.registerRest(cmd)
}

// registerRest adds all but --target, which cmd must have.
func (f *siteFlags) registerRest(cmd *cobra.Command) {
	f.registerPlace(cmd)
	f.registerImage(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.Target.VMMPath, "vmm-path", "", "the program of QEMU, Firecracker, Cloud Hypervisor, OpenVMM or crosvm (default: the one on PATH)")
	flags.StringVar(&f.Target.Mode, "mode", "", "a configuration of the target; clonecheck list --target shows them")
	flags.StringVar(&f.Target.VMMConfig, "vmm-config", "", "a JSON file with your own settings for that VMM")
	listVar(flags, &f.labCarry, "lab-carry", ",", "more programs, files and folders that the target needs in the lab, with commas")
	_ = cmd.RegisterFlagCompletionFunc("target", cobra.FixedCompletions(targets.Names(), cobra.ShellCompDirectiveNoFileComp))
}

// registerImage adds the flags that change the guest.
func (f *siteFlags) registerImage(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Image.Initramfs, "initramfs", "", "your own initramfs, whose /init starts an agent")
	flags.StringVar(&f.Image.Agent, "agent", "", "your own agent, in place of the reference one")
	flags.IntVar(&f.MemoryMiB, "memory", 0, "the guest's RAM in MiB, which also holds its files (default: 256, or more if they need it)")
}

// registerPlace adds the flags that choose the host and the kernel.
func (f *siteFlags) registerPlace(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar((*string)(&f.Target.Lab), "lab", string(lab.Auto), "use the emulated KVM host: auto, always or never")
	flags.StringVar(&f.LabHost, "lab-host", "", "use the lab with this CPU: amd or arm64, on QEMU, or intel, on Bochs (default: amd, where --lab uses the lab)")
	flags.StringVar(&f.LabCPU, "lab-cpu", lab.DefaultCPU, "the lab's CPU: as for QEMU's -cpu, or on Intel MODEL[,count=N][,ips=N]")
	flags.StringVar(&f.LabKernel, "lab-kernel", "", "the lab's own kernel, as for --kernel (default: the guest's)")
	flags.StringVar(&f.LabCmdline, "lab-cmdline", "", "more parameters for the lab's kernel; an unknown NAME=VALUE goes into the lab's environment")
	flags.StringVar(&f.Kernel, "kernel", "", "a vmlinux, a bzImage or an arm64 Image, or reference or distribution (default: the first of those two at hand)")
	_ = cmd.RegisterFlagCompletionFunc("lab", cobra.FixedCompletions([]string{"auto", "always", "never"}, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("lab-host", cobra.FixedCompletions([]string{lab.AMD, lab.Intel, lab.ARM64}, cobra.ShellCompDirectiveNoFileComp))
}

func (f *siteFlags) registerJobs(cmd *cobra.Command) {
	cmd.Flags().IntVar(&f.Jobs, "jobs", 0, "run this many cases at once, each on CPUs of its own (default: one for every 4 CPUs, or under emulation for each)")
}

// options returns the parsed flags.
func (f *siteFlags) options(cmd *cobra.Command) setup.Options {
	options := f.Options
	options.Progress = cmd.ErrOrStderr()
	options.Target.LabCarry = strings.FieldsFunc(f.labCarry, func(r rune) bool { return r == ',' })
	return options
}

// severityValue is --fail-on.
type severityValue reports.Severity

func (v *severityValue) String() string { return string(*v) }
func (v *severityValue) Type() string   { return "severity" }

func (v *severityValue) Set(value string) error {
	*v = severityValue(strings.ToLower(value))
	if err := reports.Severity(*v).Validate(); err != nil {
		return fmt.Errorf("it %w", err)
	}
	return nil
}

func registerFailOn(cmd *cobra.Command, lowest *reports.Severity) {
	*lowest = reports.Minor
	cmd.Flags().Var((*severityValue)(lowest), "fail-on", "the lowest severity that exits 1: critical, major, minor or note")
	_ = cmd.RegisterFlagCompletionFunc("fail-on", cobra.FixedCompletions([]string{"critical", "major", "minor", "note"}, cobra.ShellCompDirectiveNoFileComp))
}
