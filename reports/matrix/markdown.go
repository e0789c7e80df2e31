package matrix

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// Markdown cannot pin the row headings, so a wide matrix is cut into tables that each fit a page.
const columnsPerTable = 8

func (t table) markdown() []byte {
	var b bytes.Buffer
	line := func(cells ...string) { fmt.Fprintf(&b, "| %s |\n", strings.Join(cells, " | ")) }
	head := func(cells ...string) {
		b.WriteString("\n")
		line(cells...)
		fmt.Fprintf(&b, "|%s\n", strings.Repeat("---|", len(cells)))
	}

	b.WriteString("# Compatibility matrix\n\nMade by `clonecheck matrix`. Each result links to its evidence.\n")
	fmt.Fprintf(&b, "\n%s\n", t.Lead)
	for _, s := range t.Summaries {
		fmt.Fprintf(&b, "\n### %s\n\n%s\n\n", link(text.Markdown(s.Name), s.Link), text.Markdown(strings.TrimSpace(s.Totals+" "+s.Where+" "+s.Remark)))
		for _, part := range s.Parts {
			var items []string
			for _, item := range part.Items {
				items = append(items, link(text.Markdown(item.Words), item.Link))
			}
			fmt.Fprintf(&b, "- **%s:** %s\n", part.Heading, strings.Join(items, "; "))
		}
	}
	b.WriteString("\n## All results\n")
	for from := 0; from < len(t.Columns); from += columnsPerTable {
		to := min(from+columnsPerTable, len(t.Columns))
		headings := []string{"Requirement"}
		for _, c := range t.Columns[from:to] {
			headings = append(headings, link(text.Markdown(c.Name), c.Link)+"<br>"+strings.Join(escaped(c.Details), "<br>"))
		}
		head(headings...)
		for _, r := range t.Rows {
			cells := []string{text.Markdown(r.ID + " " + r.Title)}
			for _, c := range r.Cells[from:to] {
				cells = append(cells, c.markdown())
			}
			line(cells...)
		}
	}
	if t.UnitTested != nil {
		fmt.Fprintf(&b, "\n## Not runtime results\n\n%s\n", t.UnitTested.Meaning)
	}
	b.WriteString("\n## Legend\n")
	head("Cell", "Meaning")
	for _, entry := range t.Legend {
		line(entry.Cell.markdown(), entry.Meaning)
	}
	head("Term", "Meaning")
	for _, entry := range t.Terms {
		line(entry.Term, entry.Meaning)
	}
	b.WriteString("\n## Runs\n")
	head(append([]string{"Run"}, t.FactNames...)...)
	for _, c := range t.Columns {
		if c.run != nil {
			line(append([]string{link(text.Markdown(c.Name), c.Link)}, escaped(c.Facts)...)...)
		}
	}
	return b.Bytes()
}

func (c cell) markdown() string {
	word := c.Word
	if word == "fail" || word == "error" {
		word = "**" + strings.ToUpper(word) + "**"
	}
	word = link(word, c.Link)
	if len(c.Tags) > 0 {
		word += " (" + strings.Join(escaped(c.Tags), ", ") + ")"
	}
	return word
}

func link(label, target string) string {
	if target == "" {
		return label
	}
	return "[" + label + "](" + target + ")"
}

func escaped(values []string) []string {
	var result []string
	for _, value := range values {
		result = append(result, text.Markdown(value))
	}
	return result
}
