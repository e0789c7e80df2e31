package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/guest"
	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites"
)

func soakCommand() *cobra.Command {
	var f siteFlags
	var settings suites.SoakPlan
	cmd := &cobra.Command{
		Use:   "soak",
		Short: "Restore many clones in one process, with cancellations and guest faults",
		Long: `Restores clones one after another. A seed chooses which are cancelled, have a repair step fail,
forge their acknowledgement or panic. Exits 1 at the first wrong outcome or leak, and if the
VMM's threads, descriptors, mappings or memory have grown by the end.`,
		Example: "  clonecheck soak\n  clonecheck soak --restores 200 --seed 7 --target exec:./adapter",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Growth shows only between two batches.
			if settings.Restores < 20 || settings.Restores > 1_000_000 {
				return fmt.Errorf("--restores is %d; use 20 to 1000000", settings.Restores)
			}
			site, err := f.open(cmd.Context(), cmd.ErrOrStderr(), guest.Config{})
			if err != nil {
				return err
			}
			defer site.Close()
			if err := site.addPlan(settings); err != nil {
				return err
			}
			return site.runCases(cmd, slices.Repeat([]string{"soak"}, settings.Batches()), func(_ runner.Hello, result reports.Case) error {
				printNotes(cmd, result)
				return outcomeError(result)
			})
		},
	}
	f.register(cmd)
	cmd.Flags().IntVar(&settings.Restores, "restores", 1000, "how many")
	cmd.Flags().Uint64Var(&settings.Seed, "seed", 1, "the seed of the sequence")
	return cmd
}
