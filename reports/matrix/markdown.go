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

	fmt.Fprintf(&b, "# Compatibility matrix\n\nMade by `clonecheck matrix`. Each result links to its evidence.\n\n%s", t.Lead)
	if t.NeverRun != "" {
		fmt.Fprintf(&b, " Never run: %s.", t.NeverRun)
	}
	b.WriteString("\n")
	headings := []string{"VMM"}
	for _, q := range t.Questions {
		headings = append(headings, q.Heading)
	}
	head(append(headings, "Faults", "Fit for")...)
	for _, s := range t.Summaries {
		cells := []string{s.markdown()}
		for _, a := range s.Answers {
			cells = append(cells, link(text.Markdown(a.Words), a.Link))
		}
		line(append(cells, s.Counts, text.Markdown(s.Fit))...)
	}
	fmt.Fprintf(&b, "\n%s Few faults can also mean that less could be tested.\n\n## Faults\n", t.Duty)
	for _, s := range t.Summaries {
		if len(s.Faults) == 0 {
			continue
		}
		fmt.Fprintf(&b, "\n### %s\n", s.markdown())
		head("Severity", "Fault", "Hits", "To avoid it", "Cause")
		for _, f := range s.Faults {
			what := "**" + link(text.Markdown(f.Title), f.Evidence[0].Link) + ".** " + prose(strings.TrimSpace(f.Seen+" "+f.Rate))
			line(string(f.Severity), what, prose(f.Hits), prose(f.Avoid), prose(f.Reason()))
		}
	}
	b.WriteString("\n## All results\n")
	for _, g := range t.Groups {
		fmt.Fprintf(&b, "\n### %s\n", text.Markdown(g.Heading))
		for from := 0; from < len(g.Columns); from += columnsPerTable {
			to := min(from+columnsPerTable, len(g.Columns))
			headings := []string{"Requirement"}
			for _, c := range g.Columns[from:to] {
				headings = append(headings, strings.Join(append([]string{link(text.Markdown(c.Name), c.Link)}, escaped(c.Details)...), "<br>"))
			}
			head(headings...)
			for _, r := range g.Rows {
				cells := []string{text.Markdown(r.ID + " " + r.Title)}
				for _, c := range r.Cells[from:to] {
					cells = append(cells, c.markdown())
				}
				line(cells...)
			}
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
		line(append([]string{link(text.Markdown(c.Name), c.Link)}, escaped(c.Facts)...)...)
	}
	return b.Bytes()
}

func (s summary) markdown() string {
	if s.Remark == "" {
		return text.Markdown(s.Name)
	}
	return text.Markdown(s.Name + " (" + strings.ToLower(s.Remark[:1]) + s.Remark[1:] + ")")
}

// prose escapes text, and keeps as code what stands between backquotes.
func prose(words string) string {
	parts := strings.Split(words, "`")
	for i, part := range parts {
		if parts[i] = text.Markdown(part); i%2 == 1 {
			parts[i] = text.Code(part)
		}
	}
	return strings.Join(parts, "")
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
