package cli

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/harness/internal/version"
	"github.com/clonecheck/clonecheck/harness/target/intree"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/mutants"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm"
	"github.com/clonecheck/clonecheck/vmm/backend/mshv"
)

// target is a value of --target, resolved on this machine.
type target struct {
	// report describes the target until its adapter does.
	report reports.Target
	// adapter is the command that starts the adapter.
	adapter []string
	// needsKVM sends it to the lab on a host without KVM, and neverInLab keeps it out.
	needsKVM, neverInLab bool
	// programs and files are carried into the lab.
	programs, files []string
	// drivers are what its guests need beyond kernel.GuestDrivers.
	drivers []kernel.Driver
	// unavailable, if set, is why this host cannot run it.
	unavailable string
}

// inTree is the configurations of this project's VMM.
var inTree = map[string]intree.Config{
	"kvm":       {Backend: "kvm", Open: kvm.Open},
	"kvm-ports": {Backend: "kvm", Open: kvm.Open, Model: vmm.ModelPorts},
	"mshv":      {Backend: "mshv", Open: mshv.Open},
}

var portsDrivers = []kernel.Driver{
	{Option: "X86_MPPARSE", Purpose: "a machine without ACPI"},
	{Option: "DEVPORT", Purpose: "reading the generation ID from I/O ports"},
}

func targetNames() []string {
	return slices.Concat(slices.Sorted(maps.Keys(inTree)), slices.Sorted(maps.Keys(externalVMMs)))
}

func (f *siteFlags) resolveTarget() (target, error) {
	if vmm, ok := externalVMMs[f.target]; ok {
		return f.resolveExternal(vmm)
	}
	if f.vmmPath != "" || f.vmmConfig != "" {
		return target{}, fmt.Errorf("--vmm-path and --vmm-config are for --target %s", strings.Join(slices.Sorted(maps.Keys(externalVMMs)), ", "))
	}
	if config, ok := inTree[f.target]; ok {
		t := target{
			report:   reports.Target{Name: "clonecheck", Version: version.String(), Backend: config.Backend, Note: config.Note},
			adapter:  []string{runner.Self, "adapter", f.target},
			needsKVM: config.Backend == "kvm", neverInLab: config.Backend != "kvm",
		}
		if config.Model == vmm.ModelPorts {
			t.drivers = portsDrivers
		}
		if config.Backend == "mshv" {
			t.probeMSHV()
		}
		return t, nil
	}
	kind, path, _ := strings.Cut(f.target, ":")
	if kind != "exec" && kind != "unix" || path == "" {
		return target{}, fmt.Errorf("unknown --target %q: use %s, exec:PATH or unix:SOCKET", f.target, strings.Join(targetNames(), ", "))
	}
	t := target{report: reports.Target{Name: filepath.Base(path), Version: "unknown", Backend: "unknown"}}
	if kind == "unix" {
		t.adapter, t.neverInLab = []string{f.target}, true
		return t, nil
	}
	program, err := findProgram(path)
	if err != nil {
		return target{}, fmt.Errorf("--target %s must name an executable adapter: %w", f.target, err)
	}
	t.adapter, t.programs = []string{program}, []string{program}
	return t, nil
}

// adapterCommand serves the adapter protocol for a built-in target.
func adapterCommand() *cobra.Command {
	return &cobra.Command{
		Use: "adapter TARGET [MUTANT]", Hidden: true, Args: cobra.RangeArgs(1, 2),
		RunE: func(_ *cobra.Command, args []string) error {
			config, ok := inTree[args[0]]
			if !ok {
				return fmt.Errorf("unknown target %q", args[0])
			}
			var mutant mutants.Mutant // The zero mutant has no fault.
			if len(args) == 2 {
				var err error
				if mutant, err = mutants.Find(args[1]); err != nil {
					return err
				}
				config.Customize = mutant.Customize
			}
			target := intree.New(config)
			return errors.Join(intree.Serve(mutant.Wrap(target)), target.Close())
		},
	}
}
