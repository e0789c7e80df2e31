package clones

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/clonecheck/clonecheck/reports"
)

// Table lines up rows of cells, which may come from a guest.
func Table(rows [][]string) string {
	var padded, text strings.Builder
	columns := tabwriter.NewWriter(&padded, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(columns, reports.Printable(cell), "\t")
		}
		fmt.Fprintln(columns)
	}
	_ = columns.Flush() // A strings.Builder takes every write.
	for line := range strings.Lines(padded.String()) {
		fmt.Fprintln(&text, strings.TrimRight(line, " \n"))
	}
	return text.String()
}
