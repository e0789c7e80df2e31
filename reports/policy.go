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
	// KnownFailing are the IDs of cases and requirements that are expected to fail or to be unsupported.
	KnownFailing []string
}

// fault is one thing that a case found wrong with the target. It fails the run unless it is a known failure.
type fault struct {
	// what follows the case's ID in a sentence.
	what string
	// entries are the known-failing entries that each excuse it, the narrowest first.
	entries []string
}

// faults returns a case's missed requirements, what blocked it, and the core features that it found missing.
func (r *Report) faults(c Case) []fault {
	var faults []fault
	blamed := c.blamed()
	for _, id := range blamed {
		if c.lists(id) {
			faults = append(faults, fault{"failed " + id, []string{c.ID, id}})
		} else if id != c.BlockedBy {
			faults = append(faults, fault{"failed " + id, []string{id}})
		}
	}
	switch {
	case c.BlockedBy != "" && c.Outcome != Error && (!c.lists(c.BlockedBy) || !c.blames(c.BlockedBy)):
		// Listing a blocked case does not make the cause known.
		faults = append(faults, fault{"is blocked by " + c.BlockedBy, []string{c.BlockedBy}})
	case len(blamed) == 0 && (c.Outcome == Fail || c.Outcome == Blocked):
		faults = append(faults, fault{"failed", []string{c.ID}})
	}
	if c.Outcome == Unsupported && c.Lacks == LacksFeature {
		for _, id := range c.Requirements {
			if q, _ := r.requirement(id); q.Level == Core && r.decides(c, id) {
				faults = append(faults, fault{fmt.Sprintf("needs a feature of %s that the VMM lacks", id), []string{c.ID, id}})
			}
		}
	}
	return faults
}

func (r *Report) decides(c Case, requirement string) bool {
	return !c.Optional || slices.ContainsFunc(r.deciding(requirement), func(other Case) bool { return other.ID == c.ID })
}

func (p Policy) required() []string { return distinct(slices.Concat(p.Require, p.RequireCases)) }

func containsFold(ids []string, id string) bool {
	return slices.ContainsFunc(ids, func(other string) bool { return strings.EqualFold(other, id) })
}

// excuse returns the first of entries that is known to fail, or "".
func (p Policy) excuse(entries ...string) string {
	for _, id := range entries {
		if containsFold(p.KnownFailing, id) {
			return id
		}
	}
	return ""
}

// sift splits faults into those that fail the run, and the entries that excuse the others.
func (p Policy) sift(faults []fault) (unexcused, excuses []string) {
	for _, f := range faults {
		if entry := p.excuse(f.entries...); entry != "" {
			excuses = append(excuses, entry)
		} else {
			unexcused = append(unexcused, f.what)
		}
	}
	return unexcused, distinct(excuses)
}

// excusable reports whether a known-failing entry can stand in for a pass under Policy.Require. What this host
// could not run or prove is not excusable, so that a runner which loses its hardware fails.
func excusable(outcome Outcome) bool {
	return outcome == Fail || outcome == Blocked || outcome == Unsupported
}

// meets reports whether a requirement would pass but for known failures. Listing one requirement does not
// excuse another that shares a case with it, or that it blocks.
func (r *Report) meets(requirement string, policy Policy) bool {
	cases := r.deciding(requirement)
	return len(cases) > 0 && !slices.ContainsFunc(cases, func(c Case) bool {
		outcome := c.outcomeFor(requirement)
		if outcome == Partial && c.leavesUnproven(requirement) {
			return containsFold(policy.Require, requirement)
		}
		return outcome != Pass && (!excusable(outcome) || policy.excuse(c.ID, requirement) == "")
	})
}

// entryProblem says what is wrong with a known-failing entry. It is stale only once the run has shown that it
// excuses nothing, which a case that was blocked, was not selected or cannot run on this host does not show.
func (r *Report) entryProblem(id string) string {
	const stale = "is stale, since its outcome is %s: remove it"
	if q, found := r.requirement(id); found {
		mayFail := func(c Case) bool { return c.outcomeFor(q.ID) != Pass && c.outcomeFor(q.ID) != Partial }
		blocks := func(c Case) bool { return c.BlockedBy == q.ID }
		if slices.ContainsFunc(r.deciding(q.ID), mayFail) || slices.ContainsFunc(r.Cases, blocks) {
			return ""
		}
		return fmt.Sprintf(stale, q.Outcome)
	}
	i := slices.IndexFunc(r.Cases, func(c Case) bool { return strings.EqualFold(c.ID, id) })
	switch {
	case i < 0:
		return "names no case or requirement: see 'clonecheck list'"
	case r.Cases[i].Outcome == Pass:
		return fmt.Sprintf(stale, Pass)
	}
	return ""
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
