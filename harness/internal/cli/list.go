package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites"
)

func listCommand() *cobra.Command {
	var asJSON bool
	var target string
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the requirements and their cases, and the targets' modes",
		Long:    "Lists the requirements and their cases, and the targets' modes. A case's time is that of the in-tree VMM in the lab.",
		Example: "  clonecheck list\n  clonecheck list --target firecracker\n  clonecheck list --json | jq -r '.cases[].id'",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			suite, names := suites.All(), targets.Names()
			if target != "" {
				names = []string{target}
			}
			modes := []targets.Mode{}
			for _, name := range names {
				own, err := targets.Modes(cmd.Context(), name)
				if err != nil {
					return err
				}
				modes = append(modes, own...)
			}
			switch {
			case asJSON:
				return listJSON(cmd.OutOrStdout(), suite, modes)
			case target == "":
				return listText(cmd.OutOrStdout(), suite, modes)
			case len(modes) == 0:
				_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s has no modes.\n", target)
				return err
			}
			return listText(cmd.OutOrStdout(), harness.Suite{}, modes)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().StringVar(&target, "target", "", "list the modes of this target alone")
	return cmd
}

func listText(w io.Writer, suite harness.Suite, modes []targets.Mode) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, requirement := range suite.Requirements {
		fmt.Fprintf(table, "%s (%s): %s\n", requirement.ID, requirement.Level, requirement.Title)
		for _, c := range suite.Cases {
			if slices.Contains(c.Requirements, requirement.ID) {
				fmt.Fprintf(table, "  %s\t%s\t%s\n", c.ID, cost(c), c.Title)
			}
		}
	}
	for i, mode := range modes {
		if i == 0 || mode.Target != modes[i-1].Target {
			fmt.Fprintf(table, "Modes of %s:\n", mode.Target)
		}
		fmt.Fprintf(table, "  %s\t%s\n", reports.Printable(mode.Name), mode.Summary)
	}
	return table.Flush()
}

// cost gives a case's usual time, and says whether --quick has it.
func cost(c harness.Case) string {
	text := "     ?"
	if usual, known := suites.UsualTimes()[c.ID]; known {
		text = fmt.Sprintf("%4.1f s", usual.Seconds())
	}
	if c.Quick {
		text += " quick"
	}
	return text
}

func listJSON(w io.Writer, suite harness.Suite, modes []targets.Mode) error {
	type requirement struct {
		ID    string        `json:"id"`
		Level reports.Level `json:"level"`
		Title string        `json:"title"`
		Text  string        `json:"text"`
	}
	type entry struct {
		ID           string               `json:"id"`
		Title        string               `json:"title"`
		Requirements []string             `json:"requirements"`
		Needs        []adapter.Capability `json:"needs"`
		Optional     bool                 `json:"optional"`
		Quick        bool                 `json:"quick"`
		UsualMS      int64                `json:"usual_ms,omitempty"`
	}
	var listing struct {
		Requirements []requirement  `json:"requirements"`
		Cases        []entry        `json:"cases"`
		Modes        []targets.Mode `json:"modes"`
	}
	listing.Modes = modes
	for _, r := range suite.Requirements {
		listing.Requirements = append(listing.Requirements, requirement{r.ID, r.Level, r.Title, r.Text})
	}
	for _, c := range suite.Cases {
		listing.Cases = append(listing.Cases, entry{
			c.ID, c.Title, c.Requirements, append([]adapter.Capability{}, c.Needs...), c.IsOptional(), c.Quick, suites.UsualTimes()[c.ID].Milliseconds(),
		})
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(listing)
}
