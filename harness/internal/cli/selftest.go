package cli

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/output"
	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/harness/internal/selftest"
	"github.com/clonecheck/clonecheck/harness/internal/site"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/suites"
	"github.com/clonecheck/clonecheck/suites/mutants"
)

// mutantParam names, on a guest's command line, the mutant whose agent it runs.
const mutantParam = "clonecheck.mutant="

type selftestFlags struct {
	siteFlags
	run, out string
	repeat   int
	thorough bool
}

func selftestCommand() *cobra.Command {
	var f selftestFlags
	f.Target.Name = "kvm"
	cmd := &cobra.Command{
		Use:   "selftest",
		Short: "Show that the suite catches deliberately broken VMMs",
		Long: `Runs each mutant, a broken wrapper around the in-tree VMM or the agent, against the
cases of its own requirements and one of another. Only a missed check of its own
requirement catches it. A survivor exits 1, and so does a missed check of a
requirement that the mutant does not break. Conforming variants must pass.`,
		Example: "  clonecheck selftest\n  clonecheck selftest --run 'CLK-|early-thaw' --repeat 5",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.execute(cmd) },
	}
	flags := cmd.Flags()
	f.registerPlace(cmd)
	listVar(flags, &f.run, "run", "|", "try only the mutants whose ID or requirement matches this regular expression")
	flags.StringVar(&f.out, "out", "out/selftest", "the folder for selftest.json and logs")
	flags.BoolVar(&f.thorough, "thorough", false, "run every case against each mutant, which takes minutes for each")
	flags.IntVar(&f.repeat, "repeat", 1, "try each mutant this many times; it must be caught each time")
	return cmd
}

func (f *selftestFlags) execute(cmd *cobra.Command) (err error) {
	if f.repeat < 1 {
		return fmt.Errorf("--repeat must be at least 1, not %d", f.repeat)
	}
	run := &selftest.Run{Cases: suites.All().Cases, Bystanders: mutants.Bystanders, Repeat: f.repeat, Thorough: f.thorough, Progress: cmd.OutOrStdout()}
	if run.Subjects, err = selectMutants(f.run); err != nil {
		return err
	}
	s, err := site.Resolve(cmd.Context(), f.options(cmd))
	if err != nil {
		return err
	}
	if run.Output, err = output.Open(f.out, selftest.Layout); err != nil {
		return err
	}
	defer run.Output.Close()
	if err := s.PrepareAvailable(cmd.Context()); err != nil {
		return err
	}
	defer s.Close()
	fmt.Fprintf(run.Progress, "Trying %s with Linux %s.\n", english.Plural(len(run.Subjects), "mutant", ""), s.GuestInfo.Kernel)
	if err := run.Execute(cmd.Context(), s); err != nil {
		return err
	}
	summary, faults := run.Verdict()
	fmt.Fprintf(run.Progress, "\n%s\nThe results are in %s.\n", summary, f.out)
	if len(faults) > 0 {
		return exit.Failed.New(strings.Join(faults, "\n"))
	}
	if run.Tried() == 0 {
		return exit.Unavailable.New("no selected mutant can run on this host")
	}
	return nil
}

func selectMutants(pattern string) (subjects []selftest.Subject, err error) {
	matches, err := runner.Matcher("--run", pattern)
	if err != nil {
		return nil, err
	}
	for _, m := range mutants.All() {
		if !matches(m.ID, m.Requirements) {
			continue
		}
		variant := worker.Variant{Name: m.ID, AdapterArgs: []string{m.ID}, OwnTemplates: m.NeedsOwnTemplates()}
		if variant.OwnTemplates {
			variant.Cmdline = mutantParam + m.ID
		}
		subjects = append(subjects, selftest.Subject{Variant: variant, Title: m.Title, Kind: m.Kind, Requirements: m.Requirements, Also: m.Also, Aim: m.Aim})
	}
	if len(subjects) == 0 {
		return nil, fmt.Errorf("--run %q matches no mutant or requirement; docs/coverage.md lists them", pattern)
	}
	return subjects, nil
}
