package matrix

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/reports"
)

type kind int

const (
	regression kind = iota
	lostCoverage
	// lesserRegression is one whose severity does not reach the lowest that fails.
	lesserRegression
	improvement
	otherChange
	setupChange
	kinds
)

var headings = [kinds]string{"Regressions", "Lost coverage", "Worse, but below --fail-on", "Improvements", "Other changes", "Setup"}

// Changes holds a line for each difference between two reports, by kind.
type Changes struct {
	lines  [kinds][]string
	failOn reports.Severity
}

// Diff compares two reports, each a file or a folder that holds report.json. FailOn is the lowest severity of a
// regression, as in reports.Policy. Diff returns as soon as ctx ends.
func Diff(ctx context.Context, before, after string, failOn reports.Severity) (Changes, error) {
	parts, err := read(ctx, []string{before, after})
	if err != nil {
		return Changes{}, err
	}
	return compare(parts[0].Report, parts[1].Report, failOn), nil
}

// Worse says in what ways the second report is worse, as in "regressions and lost coverage", or is empty.
func (c Changes) Worse() string {
	var worse []string
	for _, k := range []kind{regression, lostCoverage} {
		if len(c.lines[k]) > 0 {
			worse = append(worse, strings.ToLower(headings[k]))
		}
	}
	return strings.Join(worse, " and ")
}

// String is printable: a paragraph for each kind of change, and a last line if none is for the worse.
func (c Changes) String() string {
	var b strings.Builder
	for k, lines := range c.lines {
		if len(lines) > 0 {
			fmt.Fprintf(&b, "%s:\n  %s\n\n", headings[k], strings.Join(lines, "\n  "))
		}
	}
	if c.Worse() == "" {
		b.WriteString("No regressions and no lost coverage.\n")
	}
	return b.String()
}

// result is a case's or a requirement's. The zero value stands for one that the report does not list.
type result struct {
	reports.Requirement
	reason string
	// cutShort says that a case did not reach its end, and so may hide worse than its severity says.
	cutShort bool
}

func compare(before, after *reports.Report, failOn reports.Severity) Changes {
	found := Changes{failOn: failOn}
	old := map[string]result{}
	for _, r := range results(before) {
		old[r.ID] = r
	}
	for _, r := range results(after) {
		found.add(old[r.ID], r)
		delete(old, r.ID)
	}
	for _, r := range results(before) {
		if _, removed := old[r.ID]; removed {
			found.add(r, result{Requirement: reports.Requirement{ID: r.ID}})
		}
	}

	found.addFindings(before, after)

	for _, fact := range [][3]string{
		{"VMM", before.Target.Name + " " + before.Target.Version, after.Target.Name + " " + after.Target.Version},
		{"VMM binary", before.Target.Binary, after.Target.Binary},
		{"restoring build", before.Target.RestoreVersion, after.Target.RestoreVersion},
		{"restoring binary", before.Target.RestoreBinary, after.Target.RestoreBinary},
		{"mode", before.Target.Mode, after.Target.Mode},
		{"VMM settings", before.Target.Settings, after.Target.Settings},
		{"backend", before.Target.Backend, after.Target.Backend},
		{"CPU", before.Host.CPU, after.Host.CPU},
		{"host kernel", before.Host.Kernel, after.Host.Kernel},
		{"guest kernel", before.Guest.Kernel, after.Guest.Kernel},
		{"guest image", before.Guest.Image, after.Guest.Image},
		{"guest agent", before.Guest.Agent, after.Guest.Agent},
		{"suite", before.Suite, after.Suite},
		{"report schema", fmt.Sprint(cmp.Or(before.MigratedFrom, before.Schema)), fmt.Sprint(cmp.Or(after.MigratedFrom, after.Schema))},
		{"unknown capabilities", strings.Join(before.Target.UnknownCapabilities, ", "), strings.Join(after.Target.UnknownCapabilities, ", ")},
	} {
		if fact[1] != fact[2] {
			found.note(setupChange, "%s: %s -> %s", fact[0], cmp.Or(fact[1], "none"), cmp.Or(fact[2], "none"))
		}
	}
	if from, to := before.Host.Environment, after.Host.Environment; from != to {
		k := setupChange
		if to == reports.Emulated && slices.ContainsFunc(results(before), result.ran) {
			k = lostCoverage
		}
		found.note(k, "environment: %s -> %s", from, to)
	}
	for _, bound := range after.Bounds {
		i := slices.IndexFunc(before.Bounds, func(b reports.Bound) bool { return b.Name == bound.Name })
		if i >= 0 && before.Bounds[i].ValueMS != bound.ValueMS {
			found.note(setupChange, "bound %s: %v ms -> %v ms", bound.Name, before.Bounds[i].ValueMS, bound.ValueMS)
		}
	}
	return found
}

// addFindings compares the failures and notes of each case, where its outcomes do not say it all.
func (c *Changes) addFindings(before, after *reports.Report) {
	if (before.MigratedFrom == 1) != (after.MigratedFrom == 1) {
		return // Schema 1 charged each failure to every requirement of its case.
	}
	for _, is := range after.Cases {
		var was reports.Case
		if at := slices.IndexFunc(before.Cases, func(was reports.Case) bool { return was.ID == is.ID }); at >= 0 {
			was = before.Cases[at]
		}
		c.addFindingsOf(was, is)
	}
}

func (c *Changes) addFindingsOf(was, is reports.Case) {
	earlier, later := reports.ComparableFindings(was, is)
	find := func(among []reports.Finding, f reports.Finding) int {
		return slices.IndexFunc(among, func(other reports.Finding) bool { return other.Failure == f.Failure })
	}
	failedBoth, failsAnew := len(was.Failures()) > 0 && len(is.Failures()) > 0, false
	for _, f := range later {
		switch at := find(earlier, f); {
		case at < 0 && f.Severity == reports.Note:
			c.note(c.worsening(f.Severity), "%s: has a new note on %s", is.ID, f.Failure)
		case at < 0 && len(was.Failures()) > 0:
			failsAnew = true
			k := c.worsening(f.Severity)
			if f.Requirement == is.BlockedBy {
				k = regression // It may be what cut the case short, and so hide worse.
			}
			c.note(k, "%s: newly fails %s%s", is.ID, f.Failure, bracketed(f.Severity))
		case at < 0 || earlier[at].Severity == f.Severity:
		case earlier[at].Severity == "" && f.Severity == reports.Note:
			c.note(otherChange, "%s: %s is now only a note", is.ID, f.Failure)
		case earlier[at].Severity == "" || f.Severity == "":
		case f.Severity.Compare(earlier[at].Severity) < 0:
			c.note(c.worsening(f.Severity), "%s: %s: %s -> %s", is.ID, f.Failure, earlier[at].Severity, f.Severity)
		default:
			c.note(improvement, "%s: %s: %s -> %s", is.ID, f.Failure, earlier[at].Severity, f.Severity)
		}
	}
	if failedBoth && was.Concluded() && !is.Concluded() {
		c.note(lostCoverage, "%s: no longer runs to its end", is.ID)
	}
	for _, f := range earlier {
		switch {
		case find(later, f) >= 0:
		case f.Severity == reports.Note && is.Concluded():
			c.note(improvement, "%s: no longer has a note on %s", is.ID, f.Failure)
		case f.Severity == reports.Note || !failedBoth:
		case is.Concluded() || !failsAnew && was.BlockedBy == is.BlockedBy:
			c.note(improvement, "%s: no longer fails %s%s", is.ID, f.Failure, bracketed(f.Severity))
		default:
			c.note(otherChange, "%s: was cut short without failing %s", is.ID, f.Failure)
		}
	}
}

// worsening is the kind of a change for the worse that ends at a severity.
func (c *Changes) worsening(severity reports.Severity) kind {
	if severity.Reaches(c.failOn) {
		return regression
	}
	return lesserRegression
}

func bracketed(severity reports.Severity) string {
	if severity == "" {
		return ""
	}
	return " (" + string(severity) + ")"
}

func results(r *reports.Report) []result {
	var all []result
	for _, q := range r.Requirements {
		all = append(all, result{Requirement: q})
	}
	for _, c := range r.Cases {
		q := reports.Requirement{ID: c.ID, Outcome: c.Outcome, ProvidedBy: c.ProvidedBy, Basis: c.Basis, Lacks: c.Lacks, Severity: c.Severity()}
		if c.Outcome == reports.Blocked {
			q.BlockedBy, q.Basis = c.BlockedBy, ""
		}
		all = append(all, result{q, c.Reason, c.BlockedBy != ""})
	}
	return all
}

func (c *Changes) note(k kind, format string, args ...any) {
	c.lines[k] = append(c.lines[k], reports.Printable(fmt.Sprintf(format, args...)))
}

func (c *Changes) add(before, after result) {
	// A migrated report may have neither a basis nor a lack, so gaining or losing one is no change.
	if before.Basis == "" || after.Basis == "" || before.Basis == after.Basis {
		before.Basis, after.Basis = "", ""
	}
	if before.Outcome == after.Outcome && (before.Lacks == "" || after.Lacks == "") {
		before.Lacks, after.Lacks = "", ""
	}
	// The findings of the cases say more of a change in severity alone, and of notes.
	if before.Outcome == after.Outcome || after.Outcome != reports.Fail {
		after.Severity = ""
	}
	before.Severity = ""
	if before.String() == after.String() {
		return
	}
	reason := ""
	if after.reason != "" && after.Outcome != reports.Pass {
		reason = " (" + after.reason + ")"
	}
	k := classify(before, after)
	if k == regression && !after.cutShort {
		k = c.worsening(after.Severity)
	}
	c.note(k, "%s: %s -> %s%s", after.ID, before, after, reason)
}

func classify(before, after result) kind {
	from, to := before.Outcome, after.Outcome
	weaker := !before.byHarness() && after.byHarness() || after.Basis == reports.Reported
	switch {
	case from == to && (to == reports.Fail || to == reports.Blocked):
		return otherChange
	case to == reports.Fail, (to == reports.Error || to == reports.Blocked) && from != reports.Fail:
		return regression
	case before.ran() && !after.ran(), from == reports.Pass && to == reports.Partial:
		return lostCoverage
	case before.ran() && from != reports.Fail && weaker:
		return lostCoverage
	case to == reports.Pass:
		return improvement
	}
	return otherChange
}

// ran reports whether the result is a verdict on its own subject, which a blocked one is not.
func (r result) ran() bool {
	return r.Outcome == reports.Pass || r.Outcome == reports.Fail || r.Outcome == reports.Partial
}

func (r result) byHarness() bool { return r.ProvidedBy == reports.ByHarness && r.ran() }

func (r result) String() string {
	phrase := cmp.Or(r.Outcome.Words(), "not listed")
	if r.byHarness() {
		phrase = "harness-provided " + phrase
	}
	if r.Basis != "" {
		phrase = string(r.Basis) + " " + phrase
	}
	if r.Severity != "" {
		phrase += ", " + string(r.Severity)
	}
	if r.BlockedBy != "" {
		phrase += " by " + r.BlockedBy
	}
	if r.Lacks != "" {
		phrase += ", " + r.Lacks.Words()
	}
	return phrase
}
