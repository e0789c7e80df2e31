package reportcmd

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/reports"
)

// Diff is the command that compares two reports.
func Diff() *cobra.Command {
	return &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "Show regressions and lost coverage between two reports",
		Long: `Show what changed between two reports, each a report.json or a folder that holds one.

Exits 1 on a regression (a new failure or error) or on lost coverage: a case that no longer runs,
a pass that now rests on the harness, or a run that fell from hardware to emulation.`,
		Example: `  clonecheck diff baseline/report.json out/kvm
  clonecheck diff out/kvm out/qemu`,
		Args: func(_ *cobra.Command, paths []string) error {
			if len(paths) != 2 {
				return fmt.Errorf("name two reports, not %d: clonecheck diff OLD NEW", len(paths))
			}
			return nil
		},
		RunE: func(command *cobra.Command, paths []string) error {
			command.SilenceUsage = true
			before, beforeErr := reports.Read(paths[0])
			after, afterErr := reports.Read(paths[1])
			if err := errors.Join(beforeErr, afterErr); err != nil {
				return err
			}
			found := compare(before, after)
			found.print(command.OutOrStdout())
			var worse []string
			for _, k := range []kind{regression, lostCoverage} {
				if len(found[k]) > 0 {
					worse = append(worse, strings.ToLower(headings[k]))
				}
			}
			if len(worse) > 0 {
				return worseError(reports.Printable(paths[1]) + " has " + strings.Join(worse, " and "))
			}
			fmt.Fprintln(command.OutOrStdout(), "No regressions and no lost coverage.")
			return nil
		},
	}
}

// worseError is a finding, not a failure of the command.
type worseError string

func (e worseError) Error() string { return string(e) }

// ExitCode tells the finding from bad input, which exits 2.
func (worseError) ExitCode() int { return 1 }

func (c changes) print(w io.Writer) {
	for k, lines := range c {
		if len(lines) == 0 {
			continue
		}
		fmt.Fprintf(w, "%s:\n", headings[k])
		for _, line := range lines {
			fmt.Fprintf(w, "  %s\n", reports.Printable(line))
		}
		fmt.Fprintln(w)
	}
}
