package cli

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/reports/matrix"
)

func matrixCommand() *cobra.Command {
	var out string
	command := &cobra.Command{
		Use:   "matrix REPORT... --out DIR",
		Short: "Merge reports into a compatibility matrix",
		Long: `Merge reports into a static site (DIR/index.html) and a Markdown table (DIR/matrix.md).

A REPORT is a report.json or a folder that holds one. Shards of one run become one column.
If any report is bad, each is named with its cause and DIR stays as it was.
Only what an earlier matrix wrote is replaced.`,
		Example: `  clonecheck matrix out/kvm out/qemu --out site
  clonecheck matrix shard-*/report.json --out site`,
		Args: func(_ *cobra.Command, paths []string) error {
			if len(paths) == 0 {
				return errors.New("name at least one report: clonecheck matrix REPORT... --out DIR")
			}
			return nil
		},
		RunE: func(command *cobra.Command, paths []string) error {
			if out == "" {
				return errors.New("name the folder for the matrix with --out DIR")
			}
			warnings, err := matrix.Write(command.Context(), out, paths...)
			if err != nil {
				return err
			}
			for _, warning := range warnings {
				fmt.Fprintln(command.ErrOrStderr(), "warning:", warning)
			}
			fmt.Fprintf(command.OutOrStdout(), "Wrote %s and %s\n", filepath.Join(out, "index.html"), filepath.Join(out, "matrix.md"))
			return nil
		},
	}
	command.Flags().StringVar(&out, "out", "", "write the site to `DIR`")
	_ = command.MarkFlagDirname("out") // It fails only for a flag that does not exist.
	return command
}
