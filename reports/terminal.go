package reports

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/clonecheck/clonecheck/reports/internal/files"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// Printable spells out control characters, bidi controls and invalid UTF-8, line breaks included. Text from a
// guest or an adapter can then neither drive a terminal nor forge a line of output.
func Printable(s string) string { return text.Line(s) }

// CaseLine is the one line that announces a finished case, without a line break.
func CaseLine(c Case) string {
	line := fmt.Sprintf("%-11s %s", text.Line(strings.ToUpper(cmp.Or(c.Outcome, Error).Words())), text.Line(c.ID))
	if len(c.Requirements) > 0 {
		line += " [" + text.Line(strings.Join(c.Requirements, " ")) + "]"
	}
	if qualifiers := c.qualifiers(); len(qualifiers) > 0 {
		line += " (" + text.Line(strings.Join(qualifiers, ", ")) + ")"
	}
	if c.Outcome != Pass && c.Reason != "" {
		line += ": " + text.Clip(text.Line(c.Reason), lineReasonLimit)
	}
	return line
}

const (
	lineReasonLimit = 300
	detailLimit     = 2000
)

// FailureDetail is what goes under the line of a case with failures or notes: the harm and the expected and observed
// values, worst first, and unless it has only notes, the evidence files in outDir and the command that reruns it.
// Every line is indented and ends in a line break.
func FailureDetail(c Case, outDir string) string {
	var b strings.Builder
	field := func(label, value string) {
		fmt.Fprintf(&b, "    %-9s %s\n", label+":", text.Clip(text.Line(value), detailLimit))
	}
	if len(text.Line(c.Reason)) > lineReasonLimit {
		field("reason", c.Reason)
	}
	var previous Check
	for _, check := range c.Missed() {
		if check.Severity != previous.Severity || check.Harm != previous.Harm {
			field(string(check.Severity), check.Harm)
		}
		previous = check
		what := check.Name()
		if check.Requirement != "" {
			what = check.Requirement + ": " + what
		}
		if check.Source == FromAdapter {
			what += " (on the adapter's word)"
		}
		field("check", what)
		field("expected", Plain(check.Expected))
		field("observed", Plain(check.Observed))
	}
	if !c.Troubled() {
		return b.String()
	}
	for _, name := range c.Evidence.Files {
		if files.Inside(name) {
			field("see", filepath.Join(outDir, name))
		}
	}
	if c.Evidence.Rerun != "" {
		field("rerun", c.Evidence.Rerun)
	}
	return b.String()
}

// Summary is the end of a run's output: coverage per requirement, the bounds, what was tested where, the faults
// and notes, and the totals. It ends in a line break.
func (r *Report) Summary() string {
	r = r.judged()
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = text.Line(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	row("Requirement", "Level", "Outcome", "Basis", "Passed", "Title")
	for _, q := range r.Requirements {
		row(q.ID, string(q.Level), q.Verdict(), string(q.Basis), r.coverage(q.ID), q.Title)
	}
	if unproven := r.unproven(); len(unproven) > 0 {
		row()
		row("Unproven", "What")
		for _, f := range unproven {
			row(f.Name, text.Clip(f.Value, lineReasonLimit))
		}
	}
	if len(r.Bounds) > 0 {
		row()
		row("Bound", "Value", "Meaning")
		for _, bound := range r.Bounds {
			row(bound.Name, text.Milliseconds(bound.ValueMS), bound.Meaning)
		}
	}
	row()
	for _, f := range r.facts() {
		row(f.Name, f.Value)
	}
	row()
	r.writeOverview(table)
	for _, caveat := range r.caveats() {
		row(caveat)
	}
	for _, total := range r.totals() {
		row(total.Name + ": " + total.Value)
	}
	_ = table.Flush() // A strings.Builder takes every write.
	return b.String()
}

// writeOverview has no tab, so that its long lines stay out of the tables.
func (r *Report) writeOverview(w io.Writer) {
	for _, list := range r.overview(r.KnownFaults) {
		fmt.Fprintf(w, "%s\n", list.Heading)
		for _, h := range list.Harms {
			fmt.Fprintf(w, "  %-8s %s: %s\n", text.Line(string(h.Severity)), text.Line(h.Requirement), text.Clip(text.Line(h.Effect), detailLimit))
			field := func(label, value string) {
				fmt.Fprintf(w, "%11s%-6s %s\n", "", label+":", text.Clip(text.Line(value), detailLimit))
			}
			field("what", h.What())
			field("in", h.where())
			if h.Cause != nil {
				field("known", h.Cause.Name())
				field("cause", h.Cause.Reason())
			}
		}
		fmt.Fprintln(w)
	}
}
