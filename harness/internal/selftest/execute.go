package selftest

import (
	"context"
	"fmt"
	"slices"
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

// Execute checks the options, and only then clears the output folder and tries the mutants.
func (r *Run) Execute(ctx context.Context) (err error) {
	if r.Repeat < 1 || r.Repeat > 1000 {
		return fmt.Errorf("--repeat is %d; use 1 to 1000", r.Repeat)
	}
	if r.Subjects, err = r.selected(); err != nil {
		return err
	}
	s, err := setup.Resolve(ctx, r.Setup)
	if err != nil {
		return err
	}
	r.Cases = slices.DeleteFunc(slices.Clone(r.Cases), func(c harness.Case) bool { return !c.AppliesOn(s.Architecture()) })
	if r.Output, err = output.Open(r.Out, Layout); err != nil {
		return err
	}
	defer r.Output.Close()
	if err := s.PrepareAvailable(ctx); err != nil {
		return err
	}
	defer s.Close()
	fmt.Fprintf(r.Progress, "Trying %s with Linux %s.\n", english.Plural(len(r.Subjects), "mutant", ""), s.GuestInfo.Kernel)
	if err := r.try(ctx, s); err != nil {
		return err
	}
	summary, faults := r.Verdict()
	fmt.Fprintf(r.Progress, "\n%s\nThe results are in %s.\n", summary, r.Out)
	if len(faults) > 0 {
		return exit.Failed.New(strings.Join(faults, "\n"))
	}
	if len(r.result.Mutants) == 0 {
		return exit.Unavailable.New("no selected mutant can run on this host")
	}
	return nil
}

func (r *Run) selected() (subjects []Subject, err error) {
	matches, err := runner.Matcher("--run", r.Pattern)
	if err != nil {
		return nil, err
	}
	for _, subject := range r.Subjects {
		if matches(subject.Variant.Name, subject.Requirements) {
			subjects = append(subjects, subject)
		}
	}
	if len(subjects) == 0 {
		return nil, fmt.Errorf("--run %q matches no mutant or requirement; docs/coverage.md lists them", r.Pattern)
	}
	return subjects, nil
}
