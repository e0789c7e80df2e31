package matrix

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"

	"github.com/clonecheck/clonecheck/reports"
)

// fault is a traced cause, or the failure of a requirement that none explains, in all runs of a VMM.
type fault struct {
	reports.Cause
	Anchor string
	// Harm is what the worst of its checks says that a guest suffers.
	Harm     string
	Evidence []evidence

	requirements []string
}

// evidence is a case that showed a fault in one run, or that is about an intermittent one and did not.
type evidence struct{ Case, Link, Where, Count string }

// faultsOf lists the faults worst first. Notes fail nothing, and are left to each run's page.
func faultsOf(columns []column, anchor string) (faults []fault) {
	for _, column := range columns {
		for _, f := range column.faults {
			at := slices.IndexFunc(faults, func(listed fault) bool { return listed.Title == f.Title })
			if at < 0 {
				faults = append(faults, f)
				continue
			}
			faults[at].Evidence = append(faults[at].Evidence, f.Evidence...)
			if f.Severity != "" && (faults[at].Severity == "" || f.Severity.Compare(faults[at].Severity) < 0) {
				faults[at].Severity, faults[at].Harm = f.Severity, f.Harm
			}
		}
	}
	rank := map[reports.Severity]int{reports.Critical: 0, reports.Major: 1, reports.Minor: 2, "": 3}
	slices.SortStableFunc(faults, func(a, b fault) int { return cmp.Compare(rank[a.Severity], rank[b.Severity]) })
	for i := range faults {
		faults[i].Anchor = fmt.Sprint(anchor, "-", i+1)
	}
	return faults
}

// faults returns one for each cause and failed requirement, so a title may repeat.
func (r *run) faults(column column) (faults []fault) {
	cite := func(c reports.Case, count string) evidence {
		return evidence{Case: c.ID, Link: column.Link + "#" + url.PathEscape(c.ID), Where: column.Where(), Count: count}
	}
	for _, c := range r.Cases {
		for _, share := range reports.Shares(c, r.causes) {
			worst := share.Checks[0]
			f := fault{Harm: worst.Harm, Evidence: []evidence{cite(c, share.Count)}, requirements: share.Requirements}
			if share.Cause != nil {
				f.Cause = *share.Cause
			} else {
				f.Title, f.Seen = r.untraced(share.Requirements[0]), worst.Name()+": "+reports.Plain(worst.Observed)
			}
			if f.Severity = cmp.Or(worst.Severity, f.Severity); f.Severity != reports.Note {
				faults = append(faults, f)
			}
		}
	}
	// A run that missed a rare fault must not hide it.
	for _, cause := range r.causes {
		if !cause.Intermittent || slices.ContainsFunc(r.Cases, cause.Explains) {
			continue
		}
		missed := evidence{Case: "no case", Link: column.Link, Where: column.Where(), Count: "not tried in this run"}
		if at := slices.IndexFunc(r.Cases, func(c reports.Case) bool { return cause.Names(c.ID) && c.Concluded() }); at >= 0 {
			missed = cite(r.Cases[at], fmt.Sprintf("0 of %d runs", max(r.Cases[at].Runs, 1)))
		}
		faults = append(faults, fault{Cause: cause, Evidence: []evidence{missed}})
	}
	return faults
}

func (r *run) untraced(requirement string) string {
	for _, q := range r.Requirements {
		if q.ID == requirement && q.Title != "" {
			return q.ID + " fails: " + q.Title
		}
	}
	return requirement + " fails"
}
