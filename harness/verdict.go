package harness

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/hostinfo"
	"github.com/clonecheck/clonecheck/reports"
)

func ruledOut(c Case, description adapter.Description) (reports.Outcome, string) {
	if description.Unavailable != "" {
		return reports.Unavailable, clip(description.Unavailable)
	}
	for _, need := range c.Needs {
		if !description.Has(need) {
			return reports.Unsupported, fmt.Sprintf("the target does not claim %q", need)
		}
	}
	if c.HostFlag != "" && !slices.Contains(hostinfo.Read().Flags, c.HostFlag) {
		return reports.Unavailable, fmt.Sprintf("this host's CPU has no %s", c.HostFlag)
	}
	return "", ""
}

// breakage says what, other than the target's conformance, explains a case's outcome. That includes a
// pass: a VMM that has died is silent and leaks nothing.
func (s *Session) breakage(t *T, outcome reports.Outcome) string {
	const scarce = 4 << 20
	var disk unix.Statfs_t
	if outcome != reports.Pass && unix.Statfs(s.Dir, &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < scarce {
		return fmt.Sprintf("the disk that holds %s is full: free some space, or point TMPDIR elsewhere", s.Dir)
	}
	if err := t.target.client.Err(); err != nil && firstMiss(t.result.Evidence.Checks) == nil {
		t.target.stop()
		return fmt.Sprintf("the adapter broke: %v%s", err, t.target.lastWords())
	}
	return ""
}

// firstMiss returns the failure of the first check that did not hold, or nil.
func firstMiss(checks []reports.Check) *ending {
	for _, check := range checks {
		if !check.Held {
			return &ending{reports.Fail, clip(fmt.Sprintf("%s: expected %s, observed %s", check.What, check.Expected, check.Observed))}
		}
	}
	return nil
}

func (t *T) verdict() (reports.Outcome, string) {
	if missed := firstMiss(t.result.Evidence.Checks); missed != nil {
		return missed.outcome, missed.reason
	}
	switch {
	case t.ended != nil:
		return t.ended.outcome, t.ended.reason
	case !t.returned:
		return reports.Error, "the case did not reach its end"
	case len(t.result.Evidence.Checks) == 0:
		return reports.Error, "the case checked nothing"
	}
	return reports.Pass, ""
}
