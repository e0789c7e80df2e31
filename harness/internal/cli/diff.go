package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/reports/matrix"
)

func diffCommand() *cobra.Command {
	var failOn reports.Severity
	cmd := &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "Show regressions and lost coverage between two reports",
		Long: `Show what changed between two reports, each a report.json or a folder that holds one.

Exits 1 on a regression (a new failure or a worse severity that reaches --fail-on, or a case
that is newly cut short or an error) or on lost coverage: a case that no longer runs, a pass that
now rests on the harness or on the adapter's word, or a run that fell from hardware to emulation.`,
		Example: `  clonecheck diff baseline/report.json out/kvm
  clonecheck diff out/kvm out/qemu`,
		Args: func(_ *cobra.Command, paths []string) error {
			if len(paths) != 2 {
				return fmt.Errorf("name two reports, not %d: clonecheck diff OLD NEW", len(paths))
			}
			return nil
		},
		RunE: func(command *cobra.Command, paths []string) error {
			changes, err := matrix.Diff(command.Context(), paths[0], paths[1], failOn)
			if err != nil {
				return err
			}
			_, err = fmt.Fprint(command.OutOrStdout(), changes)
			if worse := changes.Worse(); worse != "" {
				return exit.Failed.Wrap(fmt.Errorf("%s has %s", reports.Printable(paths[1]), worse))
			}
			return err
		},
	}
	registerFailOn(cmd, &failOn)
	return cmd
}
