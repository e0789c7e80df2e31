package demo

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/reports"
)

// How two clones compare.
const (
	repeats = "REPEATS"
	differs = "differs"
	absent  = "absent"
)

// compare takes an empty value for one that a clone does not have.
func compare(a, b string) string {
	switch {
	case a != b:
		return differs
	case a == "":
		return absent
	}
	return repeats
}

// short keeps the end of a value, since host names start alike.
func short(value string) string {
	return value[max(0, len(value)-8):]
}

// table is rows of cells, which may come from a guest.
type table [][]string

func newTable(heading ...string) *table { return &table{heading} }

func (tb *table) add(cells ...string) { *tb = append(*tb, cells) }

func (tb *table) note(t *harness.T) {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range *tb {
		for _, cell := range row {
			fmt.Fprint(columns, reports.Printable(cell), "\t")
		}
		fmt.Fprintln(columns)
	}
	t.Try(columns.Flush())
	for line := range strings.Lines(text.String()) {
		t.Notef("%s", strings.TrimRight(line, " \n"))
	}
}
