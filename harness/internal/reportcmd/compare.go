package reportcmd

import (
	"cmp"
	"fmt"
	"slices"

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

// changes holds a line for each difference, by kind.
type changes [kinds][]string

// result is a case's or a requirement's. The zero value stands for one that the report does not list.
type result struct {
	id, reason string
	outcome    reports.Outcome
	harness    bool
}

func compare(before, after *reports.Report) changes {
	var found changes
	old := map[string]result{}
	for _, r := range results(before) {
		old[r.id] = r
	}
	for _, r := range results(after) {
		found.add(old[r.id], r)
		delete(old, r.id)
	}
	for _, r := range results(before) {
		if _, removed := old[r.id]; removed {
			found.add(r, result{id: r.id})
		}
	}

	for _, fact := range [][3]string{
		{"VMM", before.Target.Name + " " + before.Target.Version, after.Target.Name + " " + after.Target.Version},
		{"backend", before.Target.Backend, after.Target.Backend},
		{"CPU", before.Host.CPU, after.Host.CPU},
		{"host kernel", before.Host.Kernel, after.Host.Kernel},
		{"guest kernel", before.Guest.Kernel, after.Guest.Kernel},
		{"guest image", before.Guest.Image, after.Guest.Image},
		{"guest agent", before.Guest.Agent, after.Guest.Agent},
		{"suite", before.Suite, after.Suite},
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

func results(r *reports.Report) []result {
	var all []result
	for _, q := range r.Requirements {
		all = append(all, result{id: q.ID, outcome: q.Outcome, harness: q.ProvidedBy == reports.ByHarness})
	}
	for _, c := range r.Cases {
		all = append(all, result{id: c.ID, reason: c.Reason, outcome: c.Outcome, harness: c.ProvidedBy == reports.ByHarness})
	}
	return all
}

func (c *changes) note(k kind, format string, args ...any) {
	c[k] = append(c[k], fmt.Sprintf(format, args...))
}

func (c *changes) add(before, after result) {
	if before.String() == after.String() {
		return
	}
	reason := ""
	if after.reason != "" && after.outcome != reports.Pass {
		reason = " (" + after.reason + ")"
	}
	c.note(classify(before, after), "%s: %s -> %s%s", after.id, before, after, reason)
}

func classify(before, after result) kind {
	switch {
	case after.outcome == reports.Fail && before.outcome == reports.Fail:
		return otherChange
	case after.outcome == reports.Fail, after.outcome == reports.Error && before.outcome != reports.Fail:
		return regression
	case before.ran() && !after.ran(), before.outcome == reports.Pass && after.outcome == reports.Partial:
		return lostCoverage
	case before.ran() && before.outcome != reports.Fail && !before.harness && after.harness:
		return lostCoverage
	case after.outcome == reports.Pass:
		return improvement
	}
	return otherChange
}

func (r result) ran() bool {
	return r.outcome == reports.Pass || r.outcome == reports.Fail || r.outcome == reports.Partial
}

func (r result) String() string {
	if r.harness && r.ran() {
		return "harness-provided " + string(r.outcome)
	}
	return cmp.Or(string(r.outcome), "not listed")
}
