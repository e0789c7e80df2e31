package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/suites/commands/soak"
)

var soakCall = worker.Command[soak.Plan, soak.Result]{Name: "soak", Run: soak.Run}

func soakCommand() *cobra.Command {
	var f siteFlags
	var plan soak.Plan
	cmd := &cobra.Command{
		Use:   "soak",
		Short: "Restore many clones in one process, with cancellations and guest faults",
		Long: `Restores clones one after another. A seed chooses which are cancelled, have a repair step fail,
forge their acknowledgement or panic. Exits 1 at the first wrong outcome or leak, and if the
VMM's threads, descriptors, mappings or memory have grown by the end.`,
		Example: "  clonecheck soak\n  clonecheck soak --restores 200 --seed 7 --target exec:./adapter",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := plan.Validate(); err != nil {
				return err
			}
			result, err := setup.Call(cmd.Context(), f.options(cmd), soakCall, plan, func(line string) { fmt.Fprintln(cmd.OutOrStdout(), line) })
			if err != nil {
				return err
			}
			fmt.Fprint(cmd.OutOrStdout(), result)
			if len(result.Grown) > 0 {
				return exit.Failed.New("the VMM has grown: " + strings.Join(result.Grown, ", "))
			}
			return nil
		},
	}
	f.register(cmd)
	cmd.Flags().IntVar(&plan.Restores, "restores", 1000, "how many")
	cmd.Flags().Uint64Var(&plan.Seed, "seed", 1, "the seed of the sequence")
	return cmd
}
