package audit

import (
	"fmt"
	"path"
	"slices"

	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/commands/internal/clones"
)

// Result is an audit's findings.
type Result struct {
	Rows []Row
	// NotAudited says what could not be compared, and why.
	NotAudited []string
}

// Row is one file or command, and how it compared between two clones without repair and two with it.
type Row struct {
	Kind, Name    string
	Raw, Repaired string
}

func (p Plan) judge(subjects []subject, raw, repaired pair) (result Result) {
	samples := slices.Concat(raw[0], raw[1], repaired[0], repaired[1])
	listed := map[string]bool{}
	for _, s := range subjects {
		for _, from := range s.from {
			found := false
			for _, sample := range samples {
				if sample.From != from || sample.Digest == "" && sample.Error == "" {
					continue
				}
				if found = true; listed[sample.Name] {
					continue
				}
				listed[sample.Name] = true
				before, _ := raw.verdict(sample.Name, s.kind == commandKind)
				after, trouble := repaired.verdict(sample.Name, s.kind == commandKind)
				if trouble != "" {
					result.NotAudited = append(result.NotAudited, fmt.Sprintf("%s: %s", sample.Name, trouble))
				}
				if after == clones.Repeats && p.allows(sample.Name) {
					after = "allowed"
				}
				result.Rows = append(result.Rows, Row{s.kind, sample.Name, before, after})
			}
			if s.named && !found {
				result.Rows = append(result.Rows, Row{s.kind, from, clones.Absent, clones.Absent})
				result.NotAudited = append(result.NotAudited, from+": it gave nothing to compare in any clone")
			}
		}
	}
	return result
}

func (p Plan) allows(name string) bool {
	return slices.ContainsFunc(p.Allowed, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // A command need not be a valid pattern.
		return matched || pattern == name
	})
}

// Repeating names what is the same in both repaired clones, and is not allowed to be.
func (r Result) Repeating() (names []string) {
	for _, row := range r.Rows {
		if row.Repaired == clones.Repeats {
			names = append(names, row.Name)
		}
	}
	return names
}

// String returns the table, and then what was not audited.
func (r Result) String() string {
	table := [][]string{{"no repair", "repaired", "kind", ""}}
	for _, row := range r.Rows {
		table = append(table, []string{row.Raw, row.Repaired, row.Kind, row.Name})
	}
	text := clones.Table(table)
	for _, trouble := range r.NotAudited {
		text += "Not audited: " + reports.Printable(trouble) + "\n"
	}
	return text
}
