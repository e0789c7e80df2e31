package selftest

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/output"
	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/harness/internal/site"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/suites/mutants"
)

// MutantParam names, on a guest's command line, the mutant whose agent it runs.
const MutantParam = "mutant"

// Options is a self-test as its user asks for it.
type Options struct {
	Cases []harness.Case
	Site  site.Options
	// Run is a pattern for the mutants' IDs and requirements.
	Run, Out string
	// Repeat, Thorough and Progress are as for Run.
	Repeat   int
	Thorough bool
	Progress io.Writer
}

// Execute checks the options, and only then clears the output folder and tries the mutants.
func (o Options) Execute(ctx context.Context) (err error) {
	if o.Repeat < 1 || o.Repeat > 1000 {
		return fmt.Errorf("--repeat is %d; use 1 to 1000", o.Repeat)
	}
	run := &Run{Cases: o.Cases, Bystanders: mutants.Bystanders, Repeat: o.Repeat, Thorough: o.Thorough, Progress: o.Progress}
	if run.Subjects, err = selectMutants(o.Run); err != nil {
		return err
	}
	s, err := site.Resolve(ctx, o.Site)
	if err != nil {
		return err
	}
	if run.Output, err = output.Open(o.Out, Layout); err != nil {
		return err
	}
	defer run.Output.Close()
	if err := s.PrepareAvailable(ctx); err != nil {
		return err
	}
	defer s.Close()
	fmt.Fprintf(run.Progress, "Trying %s with Linux %s.\n", english.Plural(len(run.Subjects), "mutant", ""), s.GuestInfo.Kernel)
	if err := run.Execute(ctx, s); err != nil {
		return err
	}
	summary, faults := run.Verdict()
	fmt.Fprintf(run.Progress, "\n%s\nThe results are in %s.\n", summary, o.Out)
	if len(faults) > 0 {
		return exit.Failed.New(strings.Join(faults, "\n"))
	}
	if run.Tried() == 0 {
		return exit.Unavailable.New("no selected mutant can run on this host")
	}
	return nil
}

func selectMutants(pattern string) (subjects []Subject, err error) {
	matches, err := runner.Matcher("--run", pattern)
	if err != nil {
		return nil, err
	}
	for _, m := range mutants.All() {
		if !matches(m.ID, m.Requirements) {
			continue
		}
		variant := worker.Variant{Name: m.ID, AdapterArgs: []string{m.ID}, OwnTemplates: m.NeedsOwnTemplates(), Outside: m.Outside, HostFlags: m.HostFlags}
		if variant.OwnTemplates {
			variant.Cmdline = "clonecheck." + MutantParam + "=" + m.ID
		}
		subjects = append(subjects, Subject{Variant: variant, Title: m.Title, Kind: m.Kind, Requirements: m.Requirements, Also: m.Also, Aim: m.Aim})
	}
	if len(subjects) == 0 {
		return nil, fmt.Errorf("--run %q matches no mutant or requirement; docs/coverage.md lists them", pattern)
	}
	return subjects, nil
}
