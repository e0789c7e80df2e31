package reports

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"

	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// GitHub drops a job summary above 1 MiB, so the detail of failures stops well short of that.
const markdownDetailBudget = 512 << 10

func (r *Report) markdown() []byte {
	var b bytes.Buffer
	escape := func(s string) string { return text.Markdown(text.Clip(s, lineReasonLimit)) }
	row := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = escape(cell)
		}
		fmt.Fprintf(&b, "| %s |\n", strings.Join(cells, " | "))
	}
	table := func(heading string, columns ...string) {
		fmt.Fprintf(&b, "\n### %s\n\n", heading)
		row(columns...)
		fmt.Fprintf(&b, "|%s\n", strings.Repeat("---|", len(columns)))
	}

	fmt.Fprintf(&b, "## clonecheck: %s (%s)\n\n", escape(r.title()), escape(string(r.Host.Environment)))
	for _, total := range r.totals() {
		fmt.Fprintf(&b, "- **%s:** %s\n", total.Name, total.Value)
	}
	for _, caveat := range r.caveats() {
		fmt.Fprintf(&b, "- %s\n", escape(caveat))
	}

	for _, list := range r.overview(r.KnownFaults) {
		table(list.Heading, "Severity", "Requirement", "Harm", "What", "Cases", "Known fault", "Cause")
		for _, h := range list.Harms {
			if b.Len() > markdownDetailBudget/2 {
				row("", "", "See "+htmlFile+" for the rest.", "", "", "", "")
				break
			}
			cause := cmp.Or(h.Cause, &Cause{})
			row(string(h.Severity), h.Requirement, h.Effect, h.What(), h.where(), cause.Name(), cause.Reason())
		}
	}

	var notRun []Case
	for _, c := range r.casesWorstFirst() {
		switch {
		case c.couldNotRun():
			notRun = append(notRun, c)
		case c.Troubled():
			fmt.Fprintf(&b, "\n### %s: %s\n", escape(string(c.Outcome)), escape(c.ID))
			// The detail is indented, which makes it a code block that no text can close.
			detail := "    " + CaseLine(c) + "\n" + FailureDetail(c, "")
			if b.Len()+len(detail) > markdownDetailBudget {
				detail = "See " + htmlFile + ".\n"
			}
			b.WriteString("\n" + detail)
		}
	}

	table("Requirements", "Requirement", "Level", "Outcome", "Basis", "Cases passed", "Title")
	for _, q := range r.Requirements {
		row(q.ID, string(q.Level), q.Verdict(), string(q.Basis), r.coverage(q.ID), q.Title)
	}
	if unproven := r.unproven(); len(unproven) > 0 {
		table("Unproven", "Requirement", "What")
		for _, f := range unproven {
			row(f.Name, f.Value)
		}
	}
	if len(notRun) > 0 {
		table("Cases that could not run", "Case", "Outcome", "Lacks", "Reason")
		for _, c := range notRun {
			row(c.ID, c.Outcome.Words(), string(c.Lacks), c.Reason)
		}
	}
	if len(r.Bounds) > 0 {
		table("Bounds", "Bound", "Value", "Meaning")
		for _, bound := range r.Bounds {
			row(bound.Name, text.Milliseconds(bound.ValueMS), bound.Meaning)
		}
	}
	table("What was tested", "Item", "Value")
	for _, f := range r.facts() {
		row(f.Name, f.Value)
	}
	return b.Bytes()
}
