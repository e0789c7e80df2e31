package reports

import (
	"fmt"
	"slices"
	"strings"
)

// Policy is what the user asks of a run, beyond that it has no fault. Letter case does not matter in it.
type Policy struct {
	// Require are the IDs of requirements that must be Pass.
	Require []string
	// RequireCases is like Require, but accepts a requirement that is Partial only by what its cases left Unproven.
	RequireCases []string
	// Unselected are the IDs of cases that the run leaves out on purpose. Require does not apply to them.
	Unselected []string
	// KnownFailing are lines of a known-failing list: what is expected to fail or to be unsupported.
	KnownFailing []string
	// FailOn is the lowest severity that fails the run. The zero value is Minor.
	FailOn Severity
}

// fault is one thing that a case found wrong with the target. If the policy counts it, it fails the run unless it is
// a known failure.
type fault struct {
	Failure
	caseID string
	// own says that the case lists the requirement.
	own bool
	// what follows the case's ID in a sentence.
	what string
	// severity is empty for a fault that no check showed.
	severity Severity
	// endedCase says that it may be what cut the case short, and so may hide worse ones.
	endedCase bool
}

func (c Case) fault(requirement, subject, what string) fault {
	return fault{Failure: Failure{requirement, subject}, caseID: c.ID, own: requirement == "" || c.lists(requirement), what: what}
}

// faults returns a case's failures and notes, what blocked it, and the core features that it found missing.
func (r *Report) faults(c Case) (faults []fault) {
	blockedBy := "is blocked by " + c.BlockedBy
	for _, f := range c.Findings() {
		found := c.fault(f.Requirement, f.Subject, "failed "+f.Requirement)
		found.severity, found.endedCase = f.Severity, f.Severity != Note && f.Requirement == c.BlockedBy
		switch {
		case f.Severity == Note:
			found.what = "has a note on " + f.Requirement
		case found.endedCase && !found.own:
			found.what = blockedBy
		}
		faults = append(faults, found)
	}
	switch {
	case c.BlockedBy != "" && c.Outcome != Error && !c.blames(c.BlockedBy):
		blocked := c.fault(c.BlockedBy, subjectFailed, blockedBy)
		blocked.own = false
		faults = append(faults, blocked)
	case len(c.blamed()) == 0 && (c.Outcome == Fail || c.Outcome == Blocked):
		faults = append(faults, c.fault("", subjectFailed, "failed"))
	}
	if c.Outcome == Unsupported && c.Lacks == LacksFeature {
		for _, id := range c.Requirements {
			if q, _ := r.requirement(id); q.Level == Core && r.decides(c, id) {
				faults = append(faults, c.fault(id, subjectUnsupported, fmt.Sprintf("needs a feature of %s that the VMM lacks", id)))
			}
		}
	}
	return faults
}

// counted returns the faults that reach FailOn, and those that kept their case from showing any that do.
func (p Policy) counted(faults []fault) []fault {
	return slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !f.endedCase && !f.severity.Reaches(p.FailOn) })
}

// shortfalls returns what a list must excuse for a case to count as a pass under Policy.Require. There is
// nothing for what this host could not run or prove, so that a runner which loses its hardware fails. FailOn has no
// say here: a requirement with a minor failure did not pass.
func (r *Report) shortfalls(c Case, requirement string) []fault {
	switch outcome := c.outcomeFor(requirement); outcome {
	case Fail:
		return slices.DeleteFunc(r.faults(c), func(f fault) bool { return f.Requirement != requirement || f.severity == Note })
	case Blocked:
		return []fault{c.fault(requirement, subjectBlocked, "")}
	case Unsupported:
		return []fault{c.fault(requirement, subjectUnsupported, "")}
	}
	return nil
}

func (r *Report) decides(c Case, requirement string) bool {
	return !c.Optional || slices.ContainsFunc(r.deciding(requirement), func(other Case) bool { return other.ID == c.ID })
}

func (p Policy) required() []string { return distinct(slices.Concat(p.Require, p.RequireCases)) }

func containsFold(ids []string, id string) bool {
	return slices.ContainsFunc(ids, func(other string) bool { return strings.EqualFold(other, id) })
}

// entries is a known-failing list.
type entries []entry

// entries has each entry once, as intermittent if any of its lines says so.
func (p Policy) entries() (list entries) {
	for _, line := range p.KnownFailing {
		parsed, err := parseEntries(line)
		if err != nil {
			// It then names no case, which fails the run.
			parsed = []entry{{ids: []string{line}}}
		}
		for _, e := range parsed {
			if at := slices.IndexFunc(list, e.same); at >= 0 {
				list[at].intermittent = list[at].intermittent || e.intermittent
			} else {
				list = append(list, e)
			}
		}
	}
	return list
}

// sift splits faults into those that fail the run, and the entries that excuse the others.
func (list entries) sift(faults []fault) (unexcused []fault, excuses []string) {
	for _, f := range faults {
		if at := slices.IndexFunc(list, func(e entry) bool { return e.excuses(f) }); at >= 0 {
			excuses = union(excuses, list[at].name())
		} else {
			unexcused = append(unexcused, f)
		}
	}
	return unexcused, excuses
}

// describe words faults of one case, as in "failed CPU-1, major (MSR 0x174; MSR 0x175) and is blocked by LIFE-5".
func describe(faults []fault) string {
	var clauses []string
	subjects := map[string][]string{}
	for _, f := range faults {
		if f.severity != "" && f.severity != Note {
			f.what += ", " + string(f.severity)
		}
		clauses = union(clauses, f.what)
		if f.Subject != subjectFailed && f.Subject != subjectUnsupported {
			subjects[f.what] = append(subjects[f.what], f.Subject)
		}
	}
	for i, what := range clauses {
		if len(subjects[what]) > 0 {
			clauses[i] += " (" + strings.Join(subjects[what], "; ") + ")"
		}
	}
	return strings.Join(clauses, " and ")
}

// meets reports whether a requirement would pass but for known failures. Listing one requirement does not
// excuse another that shares a case with it, or that it blocks.
func (r *Report) meets(requirement string, policy Policy, known entries) bool {
	cases := r.deciding(requirement)
	if q, _ := r.requirement(requirement); q.Outcome == NotShown &&
		!slices.ContainsFunc(cases, func(c Case) bool { return slices.Contains(policy.Unselected, c.ID) }) {
		return false
	}
	return len(cases) > 0 && !slices.ContainsFunc(cases, func(c Case) bool {
		switch outcome := c.outcomeFor(requirement); {
		case outcome == Pass, outcome == NotApplicable, slices.Contains(policy.Unselected, c.ID):
			return false
		case (outcome == Partial || outcome == NotShown) && c.leavesUnproven(requirement):
			return containsFold(policy.Require, requirement)
		}
		unexcused, excuses := known.sift(r.shortfalls(c, requirement))
		return len(unexcused) > 0 || len(excuses) == 0
	})
}

// entryProblem says what is wrong with a known-failing entry. One whose failure has become a note does no harm.
func (r *Report) entryProblem(e entry, policy Policy) string {
	if !r.knows(e) {
		return "names no case or requirement: see 'clonecheck list'"
	}
	if problem := r.staleness(e); problem != "" && !r.isNoted(e, policy) {
		return problem
	}
	return ""
}

// isNoted reports whether an entry is about a note. Where notes need no entry, and are all that is left of its case
// and requirement, its subject need not be theirs.
func (r *Report) isNoted(e entry, policy Policy) bool {
	return slices.ContainsFunc(r.Cases, func(c Case) bool {
		return slices.ContainsFunc(r.faults(c), func(f fault) bool {
			return f.severity == Note && (e.excuses(f) || policy.FailOn != Note && e.isAbout(f) && !c.blames(f.Requirement))
		})
	})
}

// staleness says why an entry is stale, or nothing. The run must have shown that it excuses no failure, which a
// case that was cut short, was not selected or cannot run on this host does not show.
func (r *Report) staleness(e entry) string {
	const stale = "is stale, since its outcome is %s: remove it"
	q, isRequirement := r.requirement(e.ids[0])
	cases := r.casesAbout(e)
	switch {
	case e.intermittent:
	case e.subject != "":
		mayFail := func(c Case) bool {
			return !e.settledBy(c) || slices.ContainsFunc(Policy{}.counted(r.faults(c)), e.excuses)
		}
		if !slices.ContainsFunc(cases, mayFail) {
			return "is stale, since that did not fail: remove it, or mark it as intermittent"
		}
	case isRequirement:
		mayFail := func(c Case) bool { return c.outcomeFor(q.ID) != Pass && c.outcomeFor(q.ID) != Partial }
		blocks := func(c Case) bool { return c.BlockedBy == q.ID }
		if !slices.ContainsFunc(cases, mayFail) && !slices.ContainsFunc(r.Cases, blocks) {
			return fmt.Sprintf(stale, q.Outcome)
		}
	case cases[0].Outcome == Pass:
		return fmt.Sprintf(stale, Pass)
	}
	return ""
}

// settledBy reports whether a case shows if the entry's subject still fails.
func (e entry) settledBy(c Case) bool {
	return c.Concluded() || c.ran() && sameSubject(e.subject, subjectUnsupported)
}

// casesAbout returns an entry's case, or else those that decide its requirement.
func (r *Report) casesAbout(e entry) []Case {
	if at := slices.IndexFunc(r.Cases, func(c Case) bool { return containsFold(e.ids, c.ID) }); at >= 0 {
		return r.Cases[at : at+1]
	}
	q, _ := r.requirement(e.ids[0])
	return r.deciding(q.ID)
}

// knows reports whether the report has each ID of an entry.
func (r *Report) knows(e entry) bool {
	return !slices.ContainsFunc(e.ids, func(id string) bool {
		_, isRequirement := r.requirement(id)
		return !isRequirement && !slices.ContainsFunc(r.Cases, func(c Case) bool { return strings.EqualFold(c.ID, id) })
	})
}

func (r *Report) requirement(id string) (Requirement, bool) {
	for _, requirement := range r.Requirements {
		if strings.EqualFold(requirement.ID, id) {
			return requirement, true
		}
	}
	return Requirement{}, false
}

func distinct(ids []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		repeated := seen[strings.ToLower(id)]
		seen[strings.ToLower(id)] = true
		return repeated
	})
}
