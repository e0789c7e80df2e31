package auditreport

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/clonecheck/clonecheck/reports/internal/files"
	"github.com/clonecheck/clonecheck/reports/internal/junit"
	"github.com/clonecheck/clonecheck/reports/internal/page"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

const jsonFile, junitFile, htmlFile = "audit.json", "junit.xml", "audit.html"

// Files are the names that Write writes.
var Files = []string{jsonFile, junitFile, htmlFile}

const junitName = "clonecheck audit"

// Wrote reports whether path is one of Files, and its content shows that an audit wrote it.
func Wrote(path string) bool {
	content := files.Regular(path)
	switch filepath.Base(path) {
	case jsonFile:
		return bytes.HasPrefix(content, []byte("{\n \"audit_schema\": "))
	case junitFile:
		return bytes.Count(content, []byte("<testsuite ")) == 1 && bytes.Contains(content, []byte(`<testsuite name="`+junitName+`" `))
	case htmlFile:
		return bytes.Contains(content, []byte(`<meta name="generator" content="`+junitName+`">`))
	}
	return false
}

// Write writes every format to dir.
func (r Result) Write(dir string) error {
	r.Schema, r.Rows, r.Said = Schema, append([]Row{}, r.Rows...), nil
	for _, list := range []*[]string{&r.NotAudited, &r.NotExamined, &r.Logs} {
		*list = append([]string{}, *list...)
	}
	write := func(name string, render func() ([]byte, error)) error {
		content, err := render()
		if err != nil {
			return err
		}
		return files.Write(filepath.Join(dir, name), content)
	}
	return errors.Join(
		write(jsonFile, func() ([]byte, error) { return json.MarshalIndent(r, "", " ") }),
		write(junitFile, r.junit),
		write(htmlFile, func() ([]byte, error) { return page.Render("audit.html", &r) }))
}

func (r Result) junit() ([]byte, error) {
	suite := junit.Suite{Name: junitName, Time: junit.Seconds(0), Properties: []junit.Property{
		{Name: "image", Value: text.Line(r.Image)}, {Name: "target", Value: text.Line(r.Target)},
	}}
	whole := junit.Case{Name: "the audit is complete", Class: "clonecheck.audit", Time: suite.Time}
	for _, gap := range r.NotExamined {
		whole.Output += "not examined: " + text.Line(gap) + "\n"
	}
	if r.Error != "" {
		whole.Error = &junit.Problem{Message: text.Line(r.Error)}
	} else if len(r.NotAudited) > 0 {
		whole.Error = &junit.Problem{Message: text.Line(r.NotAudited[0]), Detail: text.Block(strings.Join(r.NotAudited, "\n"))}
	}
	suite.Cases = append(suite.Cases, whole)
	for _, row := range r.Rows {
		result := junit.Case{Name: text.Line(row.Name), Class: "clonecheck.audit." + row.Kind, Time: suite.Time}
		problem := &junit.Problem{Message: text.Line(fmt.Sprintf("%s: %s", row.Repaired, row.Detail)), Detail: text.Line(row.Recipe)}
		if row.Repaired.IsFinding() {
			result.Failure = problem
		} else if row.Repaired != Differs && row.Repaired != Renewed {
			result.Skipped = problem
		}
		suite.Cases = append(suite.Cases, result)
	}
	return junit.Marshal(suite)
}

// String returns a table, each finding with its recipe, and what was left out.
func (r Result) String() string {
	const mostRows = 60
	var b strings.Builder
	table, shown := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0), map[Verdict]int{}
	fmt.Fprintln(table, "no repair\trepaired\tkind\tname")
	var explained []Row
	for _, row := range r.Rows {
		if shown[row.Repaired]++; shown[row.Repaired] <= mostRows {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", row.Raw, row.Repaired, row.Kind, text.Line(row.Name))
			explained = append(explained, row)
		}
	}
	_ = table.Flush() // A strings.Builder takes every write.
	if hidden := len(r.Rows) - len(explained); hidden > 0 {
		fmt.Fprintf(&b, "There are %d more rows; --out writes them all.\n", hidden)
	}
	// Neighbours with one recipe share it.
	for i, row := range explained {
		if row.Repaired.IsFinding() {
			fmt.Fprintf(&b, "\n%s (%s): %s", text.Line(row.Name), row.Evidence, text.Line(row.Detail))
			if i+1 == len(explained) || !explained[i+1].Repaired.IsFinding() || explained[i+1].Recipe != row.Recipe {
				fmt.Fprintf(&b, "\n    Recipe: %s\n", text.Line(row.Recipe))
			}
		}
	}
	fmt.Fprintln(&b)
	for _, row := range explained {
		if row.Repaired == Note || row.Repaired == Differs && row.Detail != "" {
			fmt.Fprintf(&b, "Note: %s: %s\n", text.Line(row.Name), text.Line(row.Detail))
		}
	}
	for _, trouble := range r.NotAudited {
		fmt.Fprintln(&b, "Not audited:", text.Line(trouble))
	}
	for _, words := range r.Said {
		fmt.Fprintln(&b, text.Line(words))
	}
	for _, gap := range r.NotExamined {
		fmt.Fprintln(&b, "Not examined:", text.Line(gap))
	}
	return b.String()
}
