package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/suites/commands/demo"
)

var demoCall = worker.Command[struct{}, demo.Result]{Name: "demo", Run: demo.Run}

func demoCommand() *cobra.Command {
	var f siteFlags
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Show what repeats in clones, with and without repair",
		Long: `Boots a guest, clones it twice without repair and twice with it, and shows the last eight
characters of what each clone read. Exits 1 if something that repair should renew repeats.`,
		Example: "  clonecheck demo\n  clonecheck demo --target exec:./adapter",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			result, err := setup.Call(cmd.Context(), f.options(cmd), demoCall, struct{}{}, nil)
			if err != nil {
				return err
			}
			fmt.Fprint(cmd.OutOrStdout(), result)
			if names := result.Repeating(); len(names) > 0 {
				return exit.Failed.New("repair left these the same in both clones: " + strings.Join(names, ", "))
			}
			return nil
		},
	}
	f.register(cmd)
	return cmd
}
