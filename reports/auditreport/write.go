package auditreport

import (
	"bytes"
	"cmp"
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

// Command is what made a result. It names the result's files.
type Command string

// The commands.
const (
	Audit   Command = "audit"
	Compare Command = "compare"
)

const junitFile = "junit.xml"

func (c Command) jsonFile() string { return string(c) + ".json" }
func (c Command) htmlFile() string { return string(c) + ".html" }
func (c Command) title() string    { return "clonecheck " + string(c) }

// Files returns the names that Write writes.
func (c Command) Files() []string { return []string{c.jsonFile(), junitFile, c.htmlFile()} }

func (r Result) command() Command {
	if len(r.Clones) > 0 {
		return Compare
	}
	return Audit
}

// Wrote reports whether path is one of Files, and its content shows that this command wrote it.
func (c Command) Wrote(path string) bool {
	content := files.Regular(path)
	switch filepath.Base(path) {
	case c.jsonFile():
		return bytes.HasPrefix(content, []byte("{\n \"audit_schema\": "))
	case junitFile:
		return bytes.Count(content, []byte("<testsuite ")) == 1 && bytes.Contains(content, []byte(`<testsuite name="`+c.title()+`" `))
	case c.htmlFile():
		return bytes.Contains(content, []byte(`<meta name="generator" content="`+c.title()+`">`))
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
		write(r.command().jsonFile(), func() ([]byte, error) { return json.MarshalIndent(r, "", " ") }),
		write(junitFile, r.junit),
		write(r.command().htmlFile(), func() ([]byte, error) { return page.Render("audit.html", &r) }))
}

func (r Result) junit() ([]byte, error) {
	suite, class := junit.Suite{Name: r.command().title(), Time: junit.Seconds(0)}, "clonecheck."+string(r.command())
	name := "the comparison is complete"
	if r.command() == Audit {
		name = "the audit is complete"
		suite.Properties = []junit.Property{{Name: "image", Value: text.Line(r.Image)}, {Name: "target", Value: text.Line(r.Target)}}
	}
	whole := junit.Case{Name: name, Class: class, Time: suite.Time}
	if r.Workload != nil {
		whole.Output = r.Workload.String() + "\n"
	}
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
		result := junit.Case{Name: text.Line(row.Name), Class: class + "." + row.Kind, Time: suite.Time}
		problem := &junit.Problem{Message: text.Line(fmt.Sprintf("%s: %s", row.Repaired, row.Detail)), Detail: strings.Join(append(row.origins(), text.Line(row.Recipe)), "\n")}
		if row.Repaired.IsFinding() {
			result.Failure = problem
		} else if row.Repaired != Differs && row.Repaired != Renewed {
			result.Skipped = problem
		}
		suite.Cases = append(suite.Cases, result)
	}
	return junit.Marshal(suite)
}

// origins returns a line for each command line and each module.
func (r Row) origins() (lines []string) {
	for _, line := range r.CommandLines {
		lines = append(lines, "Command line: "+text.Line(line))
	}
	for _, module := range r.Modules {
		lines = append(lines, "Python module: "+text.Line(module))
	}
	return lines
}

// String returns a table, each finding with its recipe, and what was left out.
func (r Result) String() string {
	const mostRows = 60
	var b strings.Builder
	table, shown := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0), map[Verdict]int{}
	header, verdicts := "no repair\trepaired", func(row Row) Verdict { return row.Raw + "\t" + row.Repaired }
	incomplete := "Not audited:"
	if r.command() == Compare {
		header, verdicts, incomplete = "verdict", func(row Row) Verdict { return row.Repaired }, "Not compared:"
	}
	fmt.Fprintln(table, header+"\tkind\tname")
	var explained []Row
	for _, row := range r.Rows {
		if shown[row.Repaired]++; shown[row.Repaired] <= mostRows {
			fmt.Fprintf(table, "%s\t%s\t%s\n", verdicts(row), row.Kind, text.Line(row.Name))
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
			fmt.Fprintf(&b, "\n%s (%s; harm: %s): %s", text.Line(row.Name), row.Evidence, cmp.Or(row.Harm, usualHarm(row)), text.Line(row.Detail))
			for _, origin := range row.origins() {
				fmt.Fprint(&b, "\n    ", origin)
			}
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
		fmt.Fprintln(&b, incomplete, text.Line(trouble))
	}
	for _, words := range r.Said {
		fmt.Fprintln(&b, text.Line(words))
	}
	for _, gap := range r.NotExamined {
		fmt.Fprintln(&b, "Not examined:", text.Line(gap))
	}
	if r.Workload != nil {
		fmt.Fprintln(&b, r.Workload)
	}
	return b.String()
}
