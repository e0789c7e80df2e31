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
	improvement
	otherChange
	setupChange
	kinds
)

var headings = [kinds]string{"Regressions", "Lost coverage", "Improvements", "Other changes", "Setup"}

// Changes holds a line for each difference between two reports, by kind.
type Changes struct{ lines [kinds][]string }

// Diff compares two reports, each a file or a folder that holds report.json. It returns as soon as ctx ends.
func Diff(ctx context.Context, before, after string) (Changes, error) {
	parts, err := read(ctx, []string{before, after})
	if err != nil {
		return Changes{}, err
	}
	return compare(parts[0].Report, parts[1].Report), nil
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
}

func compare(before, after *reports.Report) Changes {
	var found Changes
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

	found.addFailures(before, after)

	for _, fact := range [][3]string{
		{"VMM", before.Target.Name + " " + before.Target.Version, after.Target.Name + " " + after.Target.Version},
		{"VMM binary", before.Target.Binary, after.Target.Binary},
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

// addFailures compares what failed in the cases that have failures in both reports. The others' outcomes say it all.
func (c *Changes) addFailures(before, after *reports.Report) {
	for _, is := range after.Cases {
		at := slices.IndexFunc(before.Cases, func(was reports.Case) bool { return was.ID == is.ID })
		if at < 0 || len(before.Cases[at].Failures()) == 0 || len(is.Failures()) == 0 || before.MigratedFrom != after.MigratedFrom {
			continue
		}
		was := before.Cases[at]
		gone, added := reports.CompareFailures(was, is)
		for _, failure := range added {
			c.note(regression, "%s: newly fails %s", is.ID, failure)
		}
		if was.Concluded() && !is.Concluded() {
			c.note(lostCoverage, "%s: no longer runs to its end", is.ID)
		}
		for _, failure := range gone {
			if is.Concluded() || len(added) == 0 && was.BlockedBy == is.BlockedBy {
				c.note(improvement, "%s: no longer fails %s", is.ID, failure)
			} else {
				c.note(otherChange, "%s: was cut short without failing %s", is.ID, failure)
			}
		}
	}
}

func results(r *reports.Report) []result {
	var all []result
	for _, q := range r.Requirements {
		all = append(all, result{Requirement: q})
	}
	for _, c := range r.Cases {
		q := reports.Requirement{ID: c.ID, Outcome: c.Outcome, ProvidedBy: c.ProvidedBy, Basis: c.Basis, Lacks: c.Lacks}
		if c.Outcome == reports.Blocked {
			q.BlockedBy, q.Basis = c.BlockedBy, ""
		}
		all = append(all, result{q, c.Reason})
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
	if before.String() == after.String() {
		return
	}
	reason := ""
	if after.reason != "" && after.Outcome != reports.Pass {
		reason = " (" + after.reason + ")"
	}
	c.note(classify(before, after), "%s: %s -> %s%s", after.ID, before, after, reason)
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
	phrase := cmp.Or(string(r.Outcome), "not listed")
	if r.byHarness() {
		phrase = "harness-provided " + phrase
	}
	if r.Basis != "" {
		phrase = string(r.Basis) + " " + phrase
	}
	if r.BlockedBy != "" {
		phrase += " by " + r.BlockedBy
	}
	if r.Lacks != "" {
		phrase += ", " + r.Lacks.Words()
	}
	return phrase
}
