package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/targets"
	"github.com/clonecheck/clonecheck/suites/commands/bench"
)

func benchCommand() *cobra.Command {
	var f siteFlags
	var plan benchPlan
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure restores, captures and memory, side by side",
		Long: `Runs the same guest on each target, with their restores in turn. A restore counts from its request
until the workload is ready, with the full repair and the start of the VMM's process. The parts
are restore, large, density, burst and capture. No speed fails the run; a clone that does not work
exits 1.`,
		Example: "  clonecheck bench\n  clonecheck bench --target kvm,firecracker,qemu\n  clonecheck bench --run restore --restores 100",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			plan.Setup = f.options(cmd)
			results, err := plan.Execute(cmd.Context())
			if results != nil {
				fmt.Fprintf(cmd.OutOrStdout(), "%s\nThe figures are in %s.\n", results.Table(), plan.Out)
			}
			return err
		},
	}
	flags := cmd.Flags()
	f.Target.Name = "kvm"
	listVar(flags, &f.Target.Name, "target", ",", "the VMMs, with commas: "+strings.Join(targets.Names(), ", ")+" or exec:PATH")
	f.registerRest(cmd)
	flags.IntVar(&plan.Restores, "restores", 30, "timed restores for each target")
	flags.IntVar(&plan.Clones, "clones", 64, "clones that live or are restored at once, as far as memory allows")
	listVar(flags, &plan.Run, "run", "|", "run only the parts that match this regular expression")
	flags.StringVar(&plan.Out, "out", "out/bench", "the folder for "+bench.File)
	return cmd
}
