package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/harness/internal/guest"
	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/harness/internal/selftest"
	"github.com/clonecheck/clonecheck/suites"
	"github.com/clonecheck/clonecheck/suites/mutants"
)

// mutantParam names, on a guest's command line, the mutant whose agent it runs.
const mutantParam = "clonecheck.mutant="

// mutantAgent is called in a guest alone.
func mutantAgent() guestagent.Options {
	cmdline, _ := os.ReadFile("/proc/cmdline")
	for word := range strings.FieldsSeq(string(cmdline)) {
		if id, ok := strings.CutPrefix(word, mutantParam); ok {
			// The host has found the same ID in the same program.
			mutant, _ := mutants.Find(id)
			return mutant.Agent()
		}
	}
	return guestagent.Options{}
}

type selftestFlags struct {
	siteFlags
	run, out string
	thorough bool
}

func selftestCommand() *cobra.Command {
	f := selftestFlags{siteFlags: siteFlags{target: "kvm"}}
	cmd := &cobra.Command{
		Use:   "selftest",
		Short: "Show that the suite catches deliberately broken VMMs",
		Long: `Runs each mutant, a broken wrapper around the in-tree VMM or the agent, against the
cases of its own requirements. It is caught only by a case that fails on an
assertion of its own. A survivor exits 1.`,
		Example: "  clonecheck selftest\n  clonecheck selftest --run 'CLK-|early-thaw' --thorough",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.execute(cmd) },
	}
	flags := cmd.Flags()
	f.registerPlace(cmd)
	flags.StringVar(&f.run, "run", "", "try only the mutants whose ID or requirement matches this regular expression")
	flags.StringVar(&f.out, "out", "out/selftest", "the folder for selftest.json and logs")
	flags.BoolVar(&f.thorough, "thorough", false, "run all the cases of a mutant's requirements, even once it is caught")
	return cmd
}

func (f *selftestFlags) execute(cmd *cobra.Command) error {
	output, err := runner.OpenOutput(f.out, selftest.File)
	if err != nil {
		return err
	}
	defer output.Close()
	run := &selftest.Run{Cases: suites.All().Cases, Thorough: f.thorough, Output: output, Progress: cmd.OutOrStdout()}
	if run.Subjects, err = selectMutants(f.run); err != nil {
		return err
	}
	site, err := f.open(cmd.Context(), cmd.ErrOrStderr(), guest.Config{})
	if err != nil {
		return err
	}
	defer site.Close()
	if site.target.unavailable != "" {
		return exitError{exitUnavailable, errors.New(site.target.unavailable)}
	}
	fmt.Fprintf(run.Progress, "Trying %s with Linux %s.\n", english.Plural(len(run.Subjects), "mutant", ""), site.guest.Kernel)
	if err := run.Execute(cmd.Context(), site.Site, site.workers); err != nil {
		return err
	}
	summary, faults := run.Verdict()
	fmt.Fprintf(run.Progress, "\n%s\nThe results are in %s.\n", summary, f.out)
	if len(faults) > 0 {
		return exitError{exitFailed, errors.New(strings.Join(faults, "\n"))}
	}
	if run.Tried() == 0 {
		return exitError{exitUnavailable, errors.New("no selected mutant can run on this host")}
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
		variant := runner.Variant{Name: m.ID, AdapterArgs: []string{m.ID}, OwnTemplates: m.NeedsOwnTemplates()}
		if variant.OwnTemplates {
			variant.Cmdline = mutantParam + m.ID
		}
		subjects = append(subjects, selftest.Subject{Variant: variant, Title: m.Title, Requirements: m.Requirements, Aim: m.Aim})
	}
	if len(subjects) == 0 {
		return nil, fmt.Errorf("--run %q matches no mutant or requirement; docs/coverage.md lists them", pattern)
	}
	return subjects, nil
}
