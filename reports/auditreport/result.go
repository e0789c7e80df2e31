// Package auditreport is the result of `clonecheck audit`, and its formats.
package auditreport

import "slices"

// Schema is the version of audit.json.
const Schema = 1

// Verdict is how one thing compared between two clones.
type Verdict string

// The verdicts. Those in capitals are findings.
const (
	Repeats Verdict = "REPEATS"
	Suspect Verdict = "SUSPECT"
	// Missing is a key that the source had and a clone lacks.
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
	// NotAudited is what was asked for and could not be compared. NotExamined is what no audit of this guest saw.
	NotAudited  []string `json:"not_audited"`
	NotExamined []string `json:"not_examined"`
	// Logs are paths from the output folder.
	Logs []string `json:"logs"`
	// Said is what commands in the guest wrote, each text with its speaker. It may hold a secret, so it is for the
	// terminal: String shows it, and Write leaves it out.
	Said []string `json:"said,omitempty"`
}

// Findings returns the rows that fail the audit.
func (r *Result) Findings() []Row {
	return slices.DeleteFunc(slices.Clone(r.Rows), func(row Row) bool { return !row.Repaired.IsFinding() })
}

// Conclude sets the outcome of an audit that ran to its end.
func (r *Result) Conclude() {
	switch {
	case len(r.Findings()) > 0:
		r.Outcome = Findings
	case len(r.NotAudited) > 0:
		r.Outcome = Incomplete
	default:
		r.Outcome = Pass
	}
}
