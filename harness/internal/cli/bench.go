package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/figures"
	"github.com/clonecheck/clonecheck/harness/internal/guest"
	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/harness/internal/version"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites"
	"github.com/clonecheck/clonecheck/vmm/backend"
)

type benchFlags struct {
	siteFlags
	plan     suites.BenchPlan
	run, out string
}

func benchCommand() *cobra.Command {
	var f benchFlags
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure restores, captures and memory, target by target",
		Long: `Runs the same guest on each target in turn. A restore counts from its request until the workload
is ready, with the full repair and the start of the VMM's process. The parts are restore,
large, density and capture. No speed fails the run; a clone that does not work exits 1.`,
		Example: "  clonecheck bench\n  clonecheck bench --target kvm,firecracker,qemu\n  clonecheck bench --run restore --restores 100",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.execute(cmd) },
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.Lookup("target").Usage = "the VMMs, with commas: " + strings.Join(targetNames(), ", ") + " or exec:PATH"
	flags.IntVar(&f.plan.Restores, "restores", 30, "timed restores for each target")
	flags.IntVar(&f.plan.Clones, "clones", 64, "clones that live at once, as far as memory allows")
	flags.StringVar(&f.run, "run", "", "run only the parts that match this regular expression")
	flags.StringVar(&f.out, "out", "out/bench", "the folder for "+figures.File)
	return cmd
}

func (f *benchFlags) execute(cmd *cobra.Command) error {
	output, err := runner.OpenOutput(f.out, figures.File)
	if err != nil {
		return err
	}
	defer output.Close()
	parts, err := f.parts()
	if err != nil {
		return err
	}
	targets, err := f.targets()
	if err != nil {
		return err
	}
	results := figures.Results{Schema: figures.Schema, Suite: version.String(), Started: time.Now().UTC()}
	var worst error
	for _, target := range targets {
		column, err := f.measure(cmd, target, parts)
		if cmd.Context().Err() != nil {
			return err
		}
		// One target's failure must not cost the others their figures.
		if err != nil {
			worst = errors.Join(worst, fmt.Errorf("%s: %w", target.target, err))
		}
		results.Targets = append(results.Targets, column)
		if err := output.Explain(results.Write(f.out)); err != nil {
			return err
		}
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s\nThe figures are in %s.\n", results.Table(), f.out)
	if worst == nil && !slices.ContainsFunc(results.Targets, func(c figures.Column) bool { return len(c.Figures) > 0 }) {
		return exitError{exitUnavailable, errors.New("nothing could be measured here")}
	}
	return worst
}

func (f *benchFlags) parts() (ids []string, err error) {
	if f.plan.Restores < 1 || f.plan.Restores > 1000 || f.plan.Clones < 1 || f.plan.Clones > 1000 {
		return nil, fmt.Errorf("--restores is %d and --clones %d; use 1 to 1000", f.plan.Restores, f.plan.Clones)
	}
	matches, err := runner.Matcher("--run", f.run)
	if err != nil {
		return nil, err
	}
	for _, c := range suites.WithDemos().Cases {
		if part, ok := strings.CutPrefix(c.ID, "bench/"); ok && matches(part, nil) {
			ids = append(ids, c.ID)
		}
	}
	if len(ids) == 0 {
		return nil, fmt.Errorf("--run %q matches no part; they are restore, large, density and capture", f.run)
	}
	return ids, nil
}

// targets returns the flags for each target, having found any that is wrong.
func (f *benchFlags) targets() (each []siteFlags, err error) {
	names := strings.Split(f.target, ",")
	external := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return externalVMMs[name].program == "" })
	if len(external) != 1 && f.vmmPath+f.vmmConfig != "" {
		return nil, errors.New("--vmm-path and --vmm-config need exactly one of QEMU, Firecracker and Cloud Hypervisor in --target; put the programs on PATH")
	}
	for _, name := range names {
		flags := f.siteFlags
		if flags.target = name; !slices.Contains(external, name) {
			flags.vmmPath, flags.vmmConfig = "", ""
		}
		if strings.HasPrefix(name, "unix:") {
			return nil, fmt.Errorf("the start of %s cannot be timed; use exec:PATH", name)
		}
		// By itself QEMU would turn to TCG, and no longer be on the same KVM as the others.
		if name == "qemu" && flags.lab == "auto" && errors.Is(probeKVM(), backend.ErrAbsent) {
			flags.lab = "always"
		}
		if _, err := flags.resolveTarget(); err != nil {
			return nil, err
		}
		each = append(each, flags)
	}
	return each, nil
}

// measure returns a column in any case. What this host or target cannot do is in its gaps, and is no error.
func (f *benchFlags) measure(cmd *cobra.Command, flags siteFlags, parts []string) (figures.Column, error) {
	column := figures.Column{Target: reports.Target{Name: flags.target}}
	var failures []error
	note := func(part string, err error) {
		if err == nil {
			return
		}
		column.Gaps = append(column.Gaps, figures.Gap{Part: part, Reason: err.Error()})
		if exit, _ := errors.AsType[exitError](err); exit.code != exitUnavailable {
			failures = append(failures, err)
		}
	}
	site, err := flags.open(cmd.Context(), cmd.ErrOrStderr(), guest.Config{})
	if err == nil {
		defer site.Close()
		column.Guest, err = site.guest, site.addPlan(f.plan)
	}
	if err == nil {
		err = site.runCases(cmd, parts, func(hello runner.Hello, result reports.Case) error {
			d := hello.Description
			column.Target, column.Host = reports.Target{Name: d.Name, Version: d.Version, Backend: d.Backend, Note: d.Note}, hello.Host
			note(strings.TrimPrefix(result.ID, "bench/"), outcomeError(result))
			if result.Outcome != reports.Pass {
				return nil
			}
			return column.Add(result.Evidence.Notes)
		})
	}
	note("all", err)
	return column, errors.Join(failures...)
}
