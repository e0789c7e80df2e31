package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/reports"
)

// plan is a command's settings.
type plan interface {
	Save(harness.Guest) (file string, err error)
}

// addPlan leaves the settings where the command's cases will look for them.
func (s *site) addPlan(settings plan) error {
	if s.target.unavailable != "" {
		return nil
	}
	file, err := settings.Save(s.Guest)
	if s.Lab != nil {
		s.Lab.Files = append(s.Lab.Files, file)
	}
	return err
}

// runCases runs cases in order on one worker, until done returns an error.
func (s *site) runCases(cmd *cobra.Command, ids []string, done func(runner.Hello, reports.Case) error) error {
	if s.target.unavailable != "" {
		return exitError{exitUnavailable, errors.New(s.target.unavailable)}
	}
	var jobs []runner.Job
	for _, id := range ids {
		jobs = append(jobs, runner.Job{Case: id})
	}
	var described runner.Hello
	pool := &runner.Pool{
		Site: s.Site, Workers: 1,
		Ready: func(hello runner.Hello) error {
			described = hello
			d := hello.Description
			if d.Unavailable != "" {
				return exitError{exitUnavailable, errors.New(d.Unavailable)}
			}
			fmt.Fprintln(cmd.ErrOrStderr(), reports.Printable(fmt.Sprintf("Cloning Linux %s on %s (%s).", s.guest.Kernel, d.Name, d.Backend)))
			return nil
		},
		Done: func(job runner.Job, result runner.Result) error {
			result.Case.ID = job.Case
			return done(described, result.Case)
		},
	}
	return pool.Run(cmd.Context(), [][]runner.Job{jobs})
}

func printNotes(cmd *cobra.Command, result reports.Case) {
	for _, note := range result.Evidence.Notes {
		fmt.Fprintln(cmd.OutOrStdout(), reports.Printable(note))
	}
}

// outcomeError is nil for a pass, and otherwise has the exit code of the outcome.
func outcomeError(result reports.Case) error {
	switch result.Outcome {
	case reports.Pass:
		return nil
	case reports.Unsupported, reports.Unavailable:
		return exitError{exitUnavailable, errors.New(result.Reason)}
	case reports.Fail:
		return exitError{exitFailed, errors.New(result.Reason)}
	}
	return errors.New(result.Reason)
}
