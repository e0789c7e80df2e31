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
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites"
)

func listCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the requirements and their cases",
		Example: "  clonecheck list\n  clonecheck list --json | jq -r '.cases[].id'",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if asJSON {
				return listJSON(cmd.OutOrStdout(), suites.All())
			}
			return listText(cmd.OutOrStdout(), suites.All())
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func listText(w io.Writer, suite harness.Suite) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, requirement := range suite.Requirements {
		fmt.Fprintf(table, "%s (%s): %s\n", requirement.ID, requirement.Level, requirement.Title)
		for _, c := range suite.Cases {
			if slices.Contains(c.Requirements, requirement.ID) {
				fmt.Fprintf(table, "  %s\t%s\n", c.ID, c.Title)
			}
		}
	}
	return table.Flush()
}

func listJSON(w io.Writer, suite harness.Suite) error {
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
	}
	var listing struct {
		Requirements []requirement `json:"requirements"`
		Cases        []entry       `json:"cases"`
	}
	for _, r := range suite.Requirements {
		listing.Requirements = append(listing.Requirements, requirement(r))
	}
	for _, c := range suite.Cases {
		listing.Cases = append(listing.Cases, entry{c.ID, c.Title, c.Requirements, append([]adapter.Capability{}, c.Needs...), c.HostFlag != ""})
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(listing)
}
