// Package cli is clonecheck's command line. It is the one place that knows every target and every case.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/guest"
	"github.com/clonecheck/clonecheck/harness/internal/reportcmd"
	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/harness/internal/version"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites"
)

// The exit codes, besides 0.
const (
	exitFailed      = 1
	exitBroken      = 2
	exitUnavailable = 3
)

// exitError ends the program with another code than exitBroken.
type exitError struct {
	code int
	error
}

func (e exitError) ExitCode() int { return e.code }
func (e exitError) Unwrap() error { return e.error }

// Main runs the program and returns its exit code.
func Main() int {
	lab.Main()
	guest.Main(mutantAgent)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	err := root().ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintln(os.Stderr, "clonecheck:", reports.Printable(strings.TrimSuffix(line, "\n")))
	}
	var coded interface{ ExitCode() int }
	if errors.As(err, &coded) {
		return coded.ExitCode()
	}
	return exitBroken
}

func root() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clonecheck",
		Short: "Check that a VMM clones virtual machines correctly",
		Long: `clonecheck boots a real Linux guest, snapshots it, restores clones, and checks from
inside them that each has its own generation ID, entropy and identity, its CPU
state, and sound clocks.

Exit codes: 0 nothing failed; 1 a case failed or a required requirement did not pass;
2 wrong usage, or the harness or adapter broke; 3 no selected case could run here.`,
		Example: `  clonecheck doctor     # what this host can run
  clonecheck demo       # what repeats in clones, with and without repair
  clonecheck run        # the whole suite on the in-tree VMM`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	cmd.AddCommand(
		runCommand(),
		listCommand(),
		selftestCommand(),
		doctorCommand(),
		demoCommand(),
		auditCommand(),
		benchCommand(),
		soakCommand(),
		vmCommand(),
		reportcmd.Matrix(),
		reportcmd.Diff(),
		adapterCommand(),
		externalAdapterCommand(),
		&cobra.Command{
			Use: runner.WorkerCommand, Hidden: true, Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				return runner.Work(cmd.Context(), suites.WithDemos(), os.Stdin, os.Stdout)
			},
		},
	)
	return cmd
}
