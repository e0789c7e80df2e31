package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/guest"
	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/reports"
)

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
			site, err := f.open(cmd.Context(), cmd.ErrOrStderr(), guest.Config{})
			if err != nil {
				return err
			}
			defer site.Close()
			return site.show(cmd)
		},
	}
	f.register(cmd)
	return cmd
}

// show runs the case that has the command's name, and prints its notes.
func (s *site) show(cmd *cobra.Command) error {
	return s.runCases(cmd, []string{cmd.Name()}, func(_ runner.Hello, result reports.Case) error {
		printNotes(cmd, result)
		var repeating []string
		for _, check := range result.Evidence.Checks {
			if !check.Held {
				repeating = append(repeating, check.What)
			}
		}
		if len(repeating) > 0 {
			result.Reason = "repair left these the same in both clones: " + strings.Join(repeating, ", ")
		}
		return outcomeError(result)
	})
}
