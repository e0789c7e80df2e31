package reports

import (
	"fmt"
	"slices"
	"strings"
)

// checkConsistency refuses a report whose verdicts do not follow from its evidence.
func (r *Report) checkConsistency() error {
	var shard, shards int
	if _, err := fmt.Sscanf(r.Shard, "%d/%d", &shard, &shards); err == nil && shard > shards {
		return fmt.Errorf("there is no shard %s", r.Shard)
	}
	seen, listed := map[string]bool{}, map[string]bool{}
	for _, requirement := range r.Requirements {
		if seen[strings.ToLower(requirement.ID)] {
			return fmt.Errorf("duplicate requirement %q", requirement.ID)
		}
		seen[strings.ToLower(requirement.ID)], listed[requirement.ID] = true, true
	}
	for _, c := range r.Cases {
		if seen[strings.ToLower(c.ID)] {
			return fmt.Errorf("duplicate case %q", c.ID)
		}
		seen[strings.ToLower(c.ID)] = true
		if err := c.checkConsistency(listed); err != nil {
			return fmt.Errorf("case %q %w", c.ID, err)
		}
	}
	for _, stated := range r.Requirements {
		switch derived := r.judge(stated); {
		case stated.Outcome != derived.Outcome:
			return fmt.Errorf("requirement %q is %s, but its cases make it %s", stated.ID, stated.Outcome, derived.Outcome)
		case stated.ProvidedBy != derived.ProvidedBy:
			return fmt.Errorf("requirement %q is provided by the %s, but its cases say the %s",
				stated.ID, stated.ProvidedBy, derived.ProvidedBy)
		case stated.Basis != derived.Basis:
			return fmt.Errorf("requirement %q has the basis %q, but its checks make it %q", stated.ID, stated.Basis, derived.Basis)
		case stated.Severity != derived.Severity || stated.Harm != derived.Harm:
			return fmt.Errorf("requirement %q has the severity %q, but not with the harm of its worst missed check, which is %q",
				stated.ID, stated.Severity, derived.Severity)
		case stated != derived:
			return fmt.Errorf("requirement %q is %s, but its cases make it %s", stated.ID, stated.Verdict(), derived.Verdict())
		}
	}
	return nil
}

// checkConsistency returns an error that follows the case's ID in a sentence.
func (c Case) checkConsistency(listed map[string]bool) error {
	named := slices.Concat(c.Requirements, c.blamed())
	for _, unproven := range c.Unproven {
		named = append(named, unproven.Requirement)
	}
	if c.BlockedBy != "" {
		named = append(named, c.BlockedBy)
	}
	for _, id := range named {
		if !listed[id] {
			return fmt.Errorf("names requirement %q, which is not listed", id)
		}
	}
	switch broken := c.brokenChecks(); {
	case c.Passes > c.Runs || c.Outcome == Pass && (c.Passes != c.Runs || c.Errors > 0):
		return fmt.Errorf("is %s with %d passes in %d runs", c.Outcome, c.Passes, c.Runs)
	case c.FailedRuns > c.Runs-c.Passes:
		return fmt.Errorf("has %d passes and %d failures in %d runs", c.Passes, c.FailedRuns, c.Runs)
	case (c.Outcome == Pass || c.Outcome == NotShown) && len(broken) > 0:
		return fmt.Errorf("is %s, but its check %q did not hold", c.Outcome, broken[0].What)
	case c.Outcome == Pass && c.BlockedBy != "":
		return fmt.Errorf("is pass, but was blocked by %q", c.BlockedBy)
	case c.Outcome == Blocked && c.BlockedBy == "":
		return fmt.Errorf("is %s, but has no blocked_by", c.Outcome)
	case c.Basis != c.basis():
		return fmt.Errorf("has the basis %q, but its checks make it %q", c.Basis, c.basis())
	}
	return nil
}
