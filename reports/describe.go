package reports

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// This file words what every format says. Its results are raw: each renderer escapes them in its own way.

type fact struct{ Name, Value string }

func (r *Report) title() string {
	return strings.Join(strings.Fields(r.Target.Name+" "+r.Target.Version), " ") + " on " + cmp.Or(r.Target.Backend, "an unknown backend")
}

func (r *Report) facts() []fact {
	started := ""
	if !r.Started.IsZero() {
		started = r.Started.UTC().Format(time.RFC3339)
	}
	return slices.DeleteFunc([]fact{
		{"VMM", strings.TrimSpace(r.Target.Name + " " + r.Target.Version)},
		{"Backend", r.Target.Backend},
		{"Environment", string(r.Host.Environment)},
		{"CPU", r.Host.CPU},
		{"Host kernel", r.Host.Kernel},
		{"Guest kernel", r.Guest.Kernel},
		{"Guest image", r.Guest.Image},
		{"Guest agent", r.Guest.Agent},
		{"Suite", r.Suite},
		{"Shard", r.Shard},
		{"Started", started},
	}, func(f fact) bool { return f.Value == "" })
}

// caveats are what a reader must know before trusting a pass.
func (r *Report) caveats() []string {
	var caveats []string
	add := func(applies bool, caveat string) {
		if applies {
			caveats = append(caveats, caveat)
		}
	}
	ran := slices.ContainsFunc(r.Cases, Case.ran)
	add(!ran, "No case ran to a verdict, so this report says nothing about the target.")
	add(!r.Complete, "This run is incomplete: it was filtered, sharded or interrupted.")
	add(ran && r.Host.Environment == Emulated, "The host was emulated. That shows behaviour; its timings say nothing about hardware.")
	add(ran && r.Guest.Agent == "reference", "Guest results are for clonecheck's reference agent, not for your own image.")
	add(slices.ContainsFunc(r.Requirements, func(q Requirement) bool { return q.ProvidedBy == ByHarness }),
		"For harness-provided results the harness played the host's side of the handshake, as this VMM's users must.")
	add(r.Target.Note != "", "Note on the target: "+r.Target.Note)
	return caveats
}

// totals counts the cases and the requirements by outcome.
func (r *Report) totals() []fact {
	var cases, requirements []Outcome
	for _, c := range r.Cases {
		cases = append(cases, c.Outcome)
	}
	for _, requirement := range r.Requirements {
		requirements = append(requirements, requirement.Outcome)
	}
	return []fact{
		{text.Count(len(requirements), "requirement"), tally(requirements)},
		{text.Count(len(cases), "case"), tally(cases)},
	}
}

func tally(outcomes []Outcome) string {
	counts := map[Outcome]int{}
	for _, outcome := range outcomes {
		counts[cmp.Or(outcome, Error)]++
	}
	var parts []string
	for _, outcome := range []Outcome{Pass, Fail, Error, Partial, Unsupported, Unavailable, Skipped, Uncovered} {
		if counts[outcome] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[outcome], outcome))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

func (r *Report) casesOf(requirement string) []Case {
	var cases []Case
	for _, c := range r.Cases {
		if slices.Contains(c.Requirements, requirement) {
			cases = append(cases, c)
		}
	}
	return cases
}

// coverage is "PASSED/ALL" for a requirement's cases.
func (r *Report) coverage(requirement string) string {
	cases, passed := r.casesOf(requirement), 0
	for _, c := range cases {
		if c.Outcome == Pass {
			passed++
		}
	}
	return fmt.Sprintf("%d/%d", passed, len(cases))
}

func (q Requirement) verdict() string {
	if q.ProvidedBy == ByHarness {
		return string(q.Outcome) + " (harness-provided)"
	}
	return string(q.Outcome)
}

func (c Case) ran() bool { return c.Outcome == Pass || c.Outcome == Fail }

// broke also holds for an outcome that no case may have.
func (c Case) broke() bool {
	return !slices.Contains([]Outcome{Pass, Fail, Unsupported, Unavailable, Skipped}, c.Outcome)
}

func (c Case) brokenChecks() []Check {
	return slices.DeleteFunc(slices.Clone(c.Evidence.Checks), func(check Check) bool { return check.Held })
}

// qualifiers are the duration, the repetitions and the provider of a case that started.
func (c Case) qualifiers() []string {
	if !c.ran() && !c.broke() {
		return nil
	}
	qualifiers := []string{text.Milliseconds(float64(c.DurationMS))}
	if c.Runs > 1 {
		qualifiers = append(qualifiers, fmt.Sprintf("%d of %d runs passed", c.Passes, c.Runs))
	}
	if c.ProvidedBy == ByHarness {
		qualifiers = append(qualifiers, "harness-provided")
	}
	return qualifiers
}
