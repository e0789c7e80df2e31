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
	"github.com/clonecheck/clonecheck/harness/internal/setup"
)

// MutantParam names, on a guest's command line, the mutant whose agent it runs.
const MutantParam = "mutant"

// Options is a self-test as its user asks for it.
type Options struct {
	Cases []harness.Case
	// Subjects are all mutants, and Bystanders is as for Run.
	Subjects   []Subject
	Bystanders [][]string
	Setup      setup.Options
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
	run := &Run{Cases: o.Cases, Bystanders: o.Bystanders, Repeat: o.Repeat, Thorough: o.Thorough, Progress: o.Progress}
	if run.Subjects, err = o.selected(); err != nil {
		return err
	}
	s, err := setup.Resolve(ctx, o.Setup)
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

func (o Options) selected() (subjects []Subject, err error) {
	matches, err := runner.Matcher("--run", o.Run)
	if err != nil {
		return nil, err
	}
	for _, subject := range o.Subjects {
		if matches(subject.Variant.Name, subject.Requirements) {
			subjects = append(subjects, subject)
		}
	}
	if len(subjects) == 0 {
		return nil, fmt.Errorf("--run %q matches no mutant or requirement; docs/coverage.md lists them", o.Run)
	}
	return subjects, nil
}
