// Package cli is clonecheck's command line: its flags and its printing.
package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/interrupt"
	"github.com/clonecheck/clonecheck/harness/internal/version"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/reports"
)

// Commands lists what this package calls in a worker, besides cases and VMs.
var Commands = []worker.AnyCommand{demoCall, auditCall, benchCall, soakCall}

// Main runs the command line and returns its exit code.
func Main() int {
	ctx, stdout, stderr := interrupt.Watch()
	cmd := root()
	cmd.SetOut(stdout)
	cmd.SetErr(stderr)
	err := cmd.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintln(stderr, "clonecheck:", reports.Printable(strings.TrimSuffix(line, "\n")))
	}
	return int(exit.Of(err))
}

func root() *cobra.Command {
	var verbose bool
	cmd := &cobra.Command{
		Use:   "clonecheck",
		Short: "Check that a VMM clones virtual machines correctly",
		Long: `clonecheck boots a real Linux guest, snapshots it, restores clones, and checks from
inside them that each has its own generation ID, entropy and identity, its CPU
state, and sound clocks.

Exit codes: 0 nothing failed; 1 a requirement failed, was blocked, or needs a core feature
that the VMM lacks; 2 wrong usage, or the harness or adapter broke; 3 no selected case
could run here.`,
		Example: `  clonecheck doctor     # what this host can run
  clonecheck demo       # what repeats in clones, with and without repair
  clonecheck run        # the whole suite on the in-tree VMM`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRun: func(cmd *cobra.Command, _ []string) {
			if verbose {
				worker.LogCalls(cmd.ErrOrStderr())
			}
		},
	}
	cmd.PersistentFlags().BoolVar(&verbose, "verbose", false, "show the worker's, the adapter's and the probe's calls on standard error")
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
		compareCommand(),
		benchCommand(),
		soakCommand(),
		vmCommand(),
		guestCommand(),
		matrixCommand(),
		diffCommand(),
	)
	return cmd
}
