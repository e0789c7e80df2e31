// Package auditreport is the result of `clonecheck audit` or `clonecheck compare`, and its formats.
package auditreport

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// Schema is the version of audit.json.
const Schema = 1

// Verdict is how one thing compared between two clones.
type Verdict string

// The verdicts. Those in capitals are findings.
const (
	Repeats Verdict = "REPEATS"
	Suspect Verdict = "SUSPECT"
	// Missing is a key or a process that the source had and a clone lacks.
	Missing Verdict = "MISSING"
	Differs Verdict = "differs"
	// Renewed is what a process read again, or lost by ending.
	Renewed Verdict = "renewed"
	Absent  Verdict = "absent"
	Allowed Verdict = "allowed"
	// Note repeats, but is no secret or identity that a clone would use.
	Note Verdict = "note"
	// Fails could not be read, and Unproven was read in vain.
	Fails    Verdict = "fails"
	Unproven Verdict = "unproven"
	// NotCompared has no reading without repair.
	NotCompared Verdict = "-"
)

// IsFinding says whether the verdict fails an audit.
func (v Verdict) IsFinding() bool { return v == Repeats || v == Suspect || v == Missing }

// Outcome sums up an audit.
type Outcome string

// The outcomes.
const (
	Pass       Outcome = "pass"
	Findings   Outcome = "findings"
	Incomplete Outcome = "incomplete"
	// Broken means that a boot, a snapshot or a restore failed.
	Broken      Outcome = "error"
	Unavailable Outcome = "unavailable"
)

// Row is one file, command or thing that a process holds. No field has any of its content.
type Row struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Raw is the verdict without repair.
	Raw      Verdict `json:"no_repair"`
	Repaired Verdict `json:"repaired"`
	// Evidence is "proven" or "suspected" for a finding, and for one that is allowed.
	Evidence string `json:"evidence,omitempty"`
	Detail   string `json:"detail,omitempty"`
	Recipe   string `json:"recipe,omitempty"`
	// Harm is set where Evidence is.
	Harm Harm `json:"harm,omitempty"`
	// CommandLines are those of its processes, with a "*" for all that may be a secret. Modules are Python's.
	CommandLines []string `json:"command_lines,omitempty"`
	Modules      []string `json:"modules,omitempty"`
	// SharedBy is set in a comparison. It has each set of clones that share a value.
	SharedBy [][]string `json:"shared_by,omitempty"`
}

// Workload is how the workload fared in the repaired clones.
type Workload struct {
	// Alive says that no process is lost which lives on without repair.
	Alive bool `json:"alive"`
	// Commands counts the checks and the warm-ups, and Working those that succeed in both clones.
	Commands int `json:"commands"`
	Working  int `json:"working"`
}

func (w Workload) String() string {
	alive, commands := "The workload is alive in both repaired clones.", "No --check or --warm-up shows that it works."
	if !w.Alive {
		alive = "The workload has lost a process in a repaired clone."
	}
	if w.Commands > 0 {
		commands = fmt.Sprintf("Checks and warm-ups that work in both: %d of %d.", w.Working, w.Commands)
	}
	return alive + " " + commands
}

// Result is an audit's findings.
type Result struct {
	Schema  int     `json:"audit_schema"`
	Suite   string  `json:"suite"`
	Image   string  `json:"image"`
	Target  string  `json:"target"`
	Outcome Outcome `json:"outcome"`
	Error   string  `json:"error,omitempty"`
	Rows    []Row   `json:"rows"`
	// Workload is set by an audit that ran to its end.
	Workload *Workload `json:"workload,omitempty"`
	// Clones names the fingerprints of a comparison, which has no image, no target and no verdicts without repair.
	Clones []string `json:"clones,omitempty"`
	// NotAudited is what was asked for and could not be compared. NotExamined is what no audit of this guest saw.
	NotAudited  []string `json:"not_audited"`
	NotExamined []string `json:"not_examined"`
	// Logs are paths from the output folder.
	Logs []string `json:"logs"`
	// Said is what commands in the guest wrote, each text with its speaker. It may hold a secret, so it is for the
	// terminal: String shows it, and Write leaves it out.
	Said []string `json:"said,omitempty"`
}

// Allows says whether a pattern of --allow matches a name. It also takes a name as a report spells it.
func Allows(allowed []string, name string) bool {
	return slices.ContainsFunc(allowed, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // A command need not be a valid pattern.
		return matched || pattern == name || pattern == text.Line(name)
	})
}

// Add applies --allow, for which the row also goes by the given names.
func (r *Result) Add(row Row, allowed []string, names ...string) {
	if row.Repaired.IsFinding() {
		row.Harm = cmp.Or(row.Harm, usualHarm(row))
		if row.Evidence = "proven"; row.Repaired == Suspect {
			row.Evidence = "suspected"
		}
		if slices.ContainsFunc(append(names, row.Name), func(name string) bool { return name != "" && Allows(allowed, name) }) {
			row.Repaired = Allowed
		}
	} else {
		row.Recipe, row.Harm = "", ""
	}
	row.CommandLines, row.Modules = fewLines(row.CommandLines), fewLines(row.Modules)
	row.Name, row.Detail = text.Line(row.Name), text.Line(row.Detail)
	if row.Repaired == Fails || row.Repaired == Unproven {
		r.NotAudited = append(r.NotAudited, row.Name+": "+row.Detail)
	}
	r.Rows = append(r.Rows, row)
}

// fewLines returns each text once, as an inert line.
func fewLines(texts []string) (lines []string) {
	const most, longest = 8, 300
	texts = slices.Compact(slices.Sorted(slices.Values(texts)))
	for i, line := range texts {
		if i == most {
			return append(lines, fmt.Sprintf("and %d more", len(texts)-most))
		}
		if line != "" {
			lines = append(lines, text.Clip(text.Line(line), longest))
		}
	}
	return lines
}

// List adds to what was not examined, with every name once.
func (r *Result) List(what string, names []string) {
	if names = slices.Compact(slices.Sorted(slices.Values(names))); len(names) > 0 {
		r.NotExamined = append(r.NotExamined, what+": "+text.Line(strings.Join(names, ", ")))
	}
}

// Findings returns the rows that fail the audit.
func (r *Result) Findings() []Row {
	return slices.DeleteFunc(slices.Clone(r.Rows), func(row Row) bool { return !row.Repaired.IsFinding() })
}

// Conclude sets the outcome of an audit that ran to its end, and puts its findings first, in order of harm.
func (r *Result) Conclude() {
	sortByHarm(r.Rows)
	switch {
	case len(r.Findings()) > 0:
		r.Outcome = Findings
	case len(r.NotAudited) > 0:
		r.Outcome = Incomplete
	default:
		r.Outcome = Pass
	}
}
