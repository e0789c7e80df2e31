package reports

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

// Repository is where the project's source and manual are.
const Repository = "https://github.com/clonecheck/clonecheck"

// FailedStep is the What of a check that only a failure makes. Its subject says what failed.
const FailedStep = "a step that must work"

// Name is the check's words for a reader.
func (c Check) Name() string {
	if subjects := c.failed(); c.What == FailedStep && len(subjects) > 0 {
		return subjects[0]
	}
	return c.What
}

// Share is the failed checks of a case that have one cause, worst first. Those that have none make a share for each requirement.
type Share struct {
	Cause        *Cause
	Checks       []Check
	Requirements []string
	// Count says in how many repetitions they failed, if there were several.
	Count string
}

// Shares sorts a case's failed checks by their causes.
func Shares(c Case, causes []Cause) (shares []Share) {
	checks := c.Missed()
	if len(checks) == 0 && c.Outcome == Fail {
		checks = []Check{{What: c.Title, Observed: c.Reason}}
	}
	var seen []int
	for _, check := range checks {
		alone := c
		alone.Evidence.Checks = []Check{check}
		requirements := c.Requirements
		if check.Requirement != "" {
			requirements = []string{check.Requirement}
		}
		cause := causeOf(alone, requirements, causes)
		at := slices.IndexFunc(shares, func(s Share) bool {
			return s.Cause == cause && (cause != nil || slices.Equal(s.Requirements, requirements))
		})
		if at < 0 {
			at, shares, seen = len(shares), append(shares, Share{Cause: cause}), append(seen, 0)
		}
		shares[at].Checks, shares[at].Requirements = append(shares[at].Checks, check), union(shares[at].Requirements, requirements...)
		for _, subject := range check.failed() {
			seen[at] = max(seen[at], c.SeenIn[Failure{check.Requirement, subject}.String()])
		}
		if c.Runs > 1 && seen[at] > 0 {
			shares[at].Count = fmt.Sprintf("%d of %d runs", seen[at], c.Runs)
		}
	}
	return shares
}

// causeOf prefers a cause that names the subject of a case's one check to one that names the whole case.
func causeOf(alone Case, requirements []string, causes []Cause) *Cause {
	at := slices.IndexFunc(causes, func(cause Cause) bool {
		return slices.ContainsFunc(cause.findingsIn(alone), func(f Finding) bool { return slices.Contains(requirements, f.Requirement) })
	})
	if at < 0 {
		at = slices.IndexFunc(causes, func(cause Cause) bool {
			return slices.Contains(cause.Cases, alone.ID) &&
				(len(cause.Requirements) == 0 || slices.ContainsFunc(requirements, func(id string) bool { return slices.Contains(cause.Requirements, id) }))
		})
	}
	if at < 0 {
		return nil
	}
	return &causes[at]
}

// bugReport is plain text for the VMM's maintainers, who need not know clonecheck.
func (r *Report) bugReport(c Case, share Share) string {
	var b strings.Builder
	say := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	var causes []causeView
	if cause := share.Cause; cause != nil {
		causes = []causeView{{Cause: *cause}}
		say("%s: %s\n\n%s\nCause: %s\n", r.title(), cause.Name(), cause.Seen, cause.Reason())
	}
	say("%s: the snapshot test %s fails\n", r.title(), c.ID)
	say("The test checks this: %s.", c.Title)
	const most = 3
	for _, check := range share.Checks[:min(len(share.Checks), most)] {
		say("\n%s\n  expected: %s\n  observed: %s", check.Name(), Plain(check.Expected), Plain(check.Observed))
		if check.Severity != "" {
			say("  harm:     %s. %s", check.Severity, check.Harm)
		}
	}
	if more := len(share.Checks) - most; more > 0 {
		say("\n%d more checks fail alike.", more)
	}
	if c.Evidence.Rerun != "" {
		say("\nTo reproduce it with clonecheck %s:\n", r.Suite)
		say("    go install %s/harness/cmd/clonecheck@%s\n    %s\n", strings.TrimPrefix(Repository, "https://"), r.revision(), c.Evidence.Rerun)
		say("%s", r.rerunAdvice(c, causes))
	}
	say("\nVMM: %s, commit %s, program %s.", r.Target.label(), cmp.Or(r.Target.Commit, "not recorded"), cmp.Or(r.Target.Binary, "not recorded"))
	say("Host: %s, %s, %s, Linux %s. Guest: Linux %s.", r.Host.CPU, arch.Title(r.Host.Arch()), r.Host.Environment, r.Host.Kernel, r.Guest.Kernel)
	say("The requirement, %s, is in %s/blob/%s/docs/contract.md.", strings.Join(share.Requirements, " and "), Repository, r.revision())
	return b.String()
}

// revision is the suite's version as git and Go know it.
func (r *Report) revision() string {
	if found := suiteRevision().FindStringSubmatch(r.Suite); found != nil {
		return cmp.Or(found[1], found[2])
	}
	return "main"
}

var suiteRevision = lazy.Regexp(`(?:^|-g?)([0-9a-f]{7,40})(?:[-+]dirty)?$|^(v\d+\.\d+\.\d+)$`)
