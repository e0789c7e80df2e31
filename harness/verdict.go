package harness

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/reports"
)

// ending is why a case did not run, or did not run to its end.
type ending struct {
	outcome reports.Outcome
	lacks   reports.Lack
	reason  string
}

// ruledOut returns why a case cannot run, or nil. A missing device comes before a missing feature, and that before a
// missing control.
// Obstacle, if set, is why the observer cannot supply a control.
func (s *Session) ruledOut(c Case, obstacle string) *ending {
	description := s.description
	if description.Unavailable != "" {
		return &ending{reports.Unavailable, reports.LacksHost, clip(description.Unavailable)}
	}
	for _, need := range c.Needs {
		if why := description.RuledOut[need]; why != "" {
			return &ending{reports.NotApplicable, "", clip(why)}
		}
	}
	unclaimed := func(need adapter.Capability) string {
		return strings.TrimSuffix(need.Unclaimed()+"; "+cmp.Or(need.WhyInside(), obstacle), "; ")
	}
	missing := slices.DeleteFunc(slices.Clone(c.Needs), description.Has)
	if at := slices.IndexFunc(missing, isConfiguration); at >= 0 {
		return &ending{reports.NotApplicable, "", missing[at].Unclaimed()}
	}
	for _, need := range missing {
		if !need.IsControl() {
			return &ending{reports.Unsupported, reports.LacksFeature, unclaimed(need)}
		}
	}
	if len(missing) > 0 {
		return &ending{reports.Unsupported, reports.LacksControl, unclaimed(missing[0])}
	}
	if c.HostFlag != "" && !slices.Contains(platform.Local().Flags, c.HostFlag) {
		return &ending{reports.Unavailable, reports.LacksHost, fmt.Sprintf("this host's CPU has no %s", c.HostFlag)}
	}
	if c.Moved != nil && !slices.Contains(s.SecondHosts, c.MovedTo) {
		return &ending{reports.Unavailable, reports.LacksHost, whyNoSecondHost(c.MovedTo)}
	}
	return nil
}

// isConfiguration says whether a capability is a device or a mode, which a conforming VMM may do without.
func isConfiguration(need adapter.Capability) bool {
	return strings.HasPrefix(string(need), "device:") || need == adapter.DiffSnapshots || need == adapter.OnDemandMemory
}

// verdict returns the result of a case that has run.
func (t *T) verdict(c Case) reports.Case {
	result := t.result
	checks := result.Evidence.Checks
	listed := func(check reports.Check) bool { return t.command || slices.Contains(c.Requirements, check.Requirement) }
	failed, own := failedChecks(checks), failedChecks(checks[:t.ownChecks])
	slices.SortStableFunc(failed, func(a, b reports.Check) int { return a.Severity.Compare(b.Severity) })
	shows := func(check reports.Check) bool { return check.Held && listed(check) }
	unproven := slices.IndexFunc(result.Unproven, func(u reports.Unproven) bool { return slices.Contains(c.Requirements, u.Requirement) })
	switch {
	case len(failed) > 0 && !t.returned && len(own) == 0:
		// A clean-up's failed check fails its requirement, but is not why the case did not reach its end.
		result.Outcome, result.Reason = reports.Error, "a clean-up failed: "+describeFailure(failed[0])
		if t.ended != nil {
			result.Reason = clip(t.ended.reason + "; then " + result.Reason)
		}
	case len(failed) > 0:
		decisive := failed[0]
		result.Outcome = reports.Fail
		if !t.returned {
			decisive = own[len(own)-1]
			result.Outcome, result.BlockedBy = reports.Blocked, decisive.Requirement
		}
		if at := slices.IndexFunc(failed, listed); at >= 0 {
			result.Outcome, decisive = reports.Fail, failed[at]
		}
		result.Reason = describeFailure(decisive)
	case t.ended != nil:
		result.Outcome, result.Lacks, result.Reason = t.ended.outcome, t.ended.lacks, t.ended.reason
	case !t.returned:
		result.Outcome, result.Reason = reports.Error, "the case did not reach its end"
	case unproven >= 0 && !slices.ContainsFunc(checks, shows):
		result.Outcome, result.Reason = reports.NotShown, result.Unproven[unproven].What
	case !t.command && !slices.ContainsFunc(checks, listed):
		result.Outcome, result.Reason = reports.Error, "the case checked nothing of its own requirements"
	default:
		result.Outcome = reports.Pass
	}
	if reason := t.breakage(result.Outcome, len(failed) > 0); reason != "" {
		result.Outcome, result.Reason, result.BlockedBy, result.Lacks = reports.Error, clip(reason), "", ""
		// A failed check would fail its requirement, whatever the case's outcome.
		for _, check := range result.Missed() {
			result.Evidence.Notes = append(result.Evidence.Notes, "Not judged: "+describeFailure(check))
		}
		result.Evidence.Checks = slices.DeleteFunc(checks, func(check reports.Check) bool { return !check.Held })
	}
	if slices.ContainsFunc(c.Needs, func(need adapter.Capability) bool { return slices.Contains(t.Description.HarnessProvides, need) }) {
		provideFor(&result, c.Requirements...)
	}
	for _, shield := range t.Description.Shields {
		// A case that fails another of its requirements still counts for this one.
		kept := result.Outcome == reports.Pass || result.Outcome == reports.Fail &&
			!slices.ContainsFunc(failed, func(check reports.Check) bool { return check.Requirement == shield.Requirement })
		if kept && slices.Contains(c.Requirements, shield.Requirement) {
			provideFor(&result, shield.Requirement)
			result.Unproven = append(result.Unproven, reports.Unproven{
				Requirement: shield.Requirement, What: clip("that the VMM keeps it by itself, since the adapter shields it: " + shield.What),
			})
		}
	}
	if len(checks) > 0 && slices.ContainsFunc(c.Needs, adapter.Capability.IsTakenOnTrust) {
		result.OnTrust = true
	}
	return result
}

func failedChecks(checks []reports.Check) []reports.Check {
	return slices.DeleteFunc(slices.Clone(checks), func(check reports.Check) bool { return !check.Fails() })
}

func describeFailure(check reports.Check) string {
	if check.What == reports.FailedStep {
		return check.Observed
	}
	return clip(fmt.Sprintf("%s: expected %s, observed %s", check.What, reports.Plain(check.Expected), reports.Plain(check.Observed)))
}

// breakage says what, other than the target's conformance, explains a case's outcome. That includes a
// pass: a VMM that has died is silent and leaks nothing.
func (t *T) breakage(outcome reports.Outcome, failed bool) string {
	const scarce = 4 << 20
	var disk unix.Statfs_t
	dir := t.session.Dir
	if outcome != reports.Pass && unix.Statfs(dir, &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < scarce {
		return fmt.Sprintf("the disk that holds %s is full: free some space, or point TMPDIR elsewhere", dir)
	}
	if err := t.target.client.Err(); err != nil && !failed {
		t.target.stop()
		return fmt.Sprintf("the adapter broke: %v%s", err, t.target.lastWords())
	}
	return ""
}
