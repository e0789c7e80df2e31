package reports

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// This file words what every format says. Its results are raw: each renderer escapes them in its own way.

type fact struct{ Name, Value string }

// label names the VMM with its version, its mode and the build that restored.
func (t Target) label() string {
	label := t.Name + " " + t.Version
	if t.RestoreVersion != "" {
		label += " to " + t.RestoreVersion
	}
	if t.Mode != "" {
		label += " (" + t.Mode + ")"
	}
	return strings.Join(strings.Fields(label), " ")
}

// Arch returns the Architecture. A report that names none is from a release that had only x86-64.
func (h Host) Arch() string { return cmp.Or(h.Architecture, arch.AMD64) }

func (r *Report) title() string {
	return r.Target.label() + " on " + cmp.Or(r.Target.Backend, "an unknown backend")
}

func (r *Report) facts() []fact {
	started := ""
	if !r.Started.IsZero() {
		started = r.Started.UTC().Format(time.RFC3339)
	}
	return slices.DeleteFunc([]fact{
		{"VMM", strings.TrimSpace(r.Target.Name + " " + r.Target.Version)},
		{"VMM commit", r.Target.Commit},
		{"VMM binary", r.Target.Binary},
		{"Restoring build", strings.TrimSpace(r.Target.RestoreVersion + " " + r.Target.RestoreBinary)},
		{"Mode", r.Target.Mode},
		{"VMM settings", r.Target.Settings},
		{"Backend", r.Target.Backend},
		{"Architecture", r.Host.Architecture},
		{"Environment", string(r.Host.Environment)},
		{"Emulator", r.Host.Emulator},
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
	add(!r.HasVerdict(), "No case ran to a verdict, so this report says nothing about the target.")
	add(!r.Complete, "This run is incomplete: it was filtered, sharded or interrupted.")
	add(ran && r.Host.Environment == Emulated, "The host was emulated. That shows behaviour; its timings say nothing about hardware.")
	add(ran && r.Guest.Agent == "reference", "Guest results are for clonecheck's reference agent, not for your own image.")
	add(slices.ContainsFunc(r.Requirements, func(q Requirement) bool { return q.ProvidedBy == ByHarness }),
		"For harness-provided results the harness played the host's side of the handshake, as this VMM's users must.")
	add(slices.ContainsFunc(r.Requirements, func(q Requirement) bool { return q.Basis == Reported }),
		"A reported result rests, at least in part, on the adapter's word. The guest or the host showed an observed one.")
	_, migration := r.Migration()
	add(migration != "", migration)
	add(r.Target.Warning() != "", "Warning: "+r.Target.Warning()+".")
	add(len(r.Target.UntestedDevices) > 0, "Untested: no case drives these devices of your settings: "+strings.Join(r.Target.UntestedDevices, "; ")+".")
	add(r.Target.Note != "", "Note on the target: "+r.Target.Note)
	return caveats
}

// Warning names the capabilities that the target claims in vain. It is printable, and empty if there are none.
func (t Target) Warning() string {
	if len(t.UnknownCapabilities) == 0 {
		return ""
	}
	return fmt.Sprintf("the adapter claims %s that clonecheck does not know and no case uses: %s",
		english.PluralWord(len(t.UnknownCapabilities), "a capability", "capabilities"),
		text.Clip(text.Line(strings.Join(t.UnknownCapabilities, ", ")), lineReasonLimit))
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
	totals := []fact{
		{english.Plural(len(requirements), "requirement", ""), tally(requirements)},
		{english.Plural(len(cases), "case", ""), tally(cases)},
	}
	if weights := r.weights(); weights != "" {
		totals = slices.Insert(totals, 1, fact{"By severity", weights})
	}
	return totals
}

// weights counts the requirements by their worst missed check.
func (r *Report) weights() string {
	counts := map[Severity]int{}
	for _, q := range r.Requirements {
		counts[q.Severity]++
	}
	var parts []string
	for _, severity := range severities {
		if counts[severity] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[severity], severity.words()))
		}
	}
	return strings.Join(parts, ", ")
}

func tally(outcomes []Outcome) string {
	counts := map[Outcome]int{}
	for _, outcome := range outcomes {
		counts[cmp.Or(outcome, Error)]++
	}
	var parts []string
	for _, outcome := range []Outcome{Pass, Fail, Blocked, Error, Partial, NotShown, Unsupported, Unavailable, NotApplicable, Skipped, Uncovered} {
		if counts[outcome] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[outcome], outcome.Words()))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

// coverage is "PASSED/ALL" for a requirement's cases.
func (r *Report) coverage(requirement string) string {
	cases, passed := r.casesOf(requirement), 0
	for _, c := range cases {
		if outcome := c.outcomeFor(requirement); outcome == Pass || outcome == Partial && c.Outcome == Pass {
			passed++
		}
	}
	return fmt.Sprintf("%d/%d", passed, len(cases))
}

// gaps says why a requirement's cases that ran do not prove it.
func (r *Report) gaps(requirement string) []string {
	var gaps []string
	for _, c := range r.casesOf(requirement) {
		for _, unproven := range c.Unproven {
			if unproven.Requirement == requirement {
				gaps = append(gaps, c.ID+": "+unproven.What)
			}
		}
		if c.outcomeFor(requirement) == NotShown && !c.leavesUnproven(requirement) {
			gaps = append(gaps, c.ID+": no check names this requirement")
		}
	}
	return gaps
}

// unproven lists the gaps of every requirement.
func (r *Report) unproven() []fact {
	var facts []fact
	for _, q := range r.Requirements {
		for _, gap := range r.gaps(q.ID) {
			facts = append(facts, fact{q.ID, gap})
		}
	}
	return facts
}

// Qualifiers are the words that every format puts beside the outcome. The basis is not among them.
func (q Requirement) Qualifiers() []string {
	var qualifiers []string
	if q.Severity != "" {
		qualifiers = append(qualifiers, q.Severity.words())
	}
	if q.BlockedBy != "" {
		qualifiers = append(qualifiers, "by "+q.BlockedBy)
	}
	if q.Lacks != "" {
		qualifiers = append(qualifiers, q.Lacks.Words())
	}
	// A failure is the VMM's, whoever played the host.
	if q.ProvidedBy == ByHarness && q.Outcome != Fail {
		qualifiers = append(qualifiers, "harness-provided")
	}
	return qualifiers
}

// Verdict is the outcome with its qualifiers, as in "blocked (by LIFE-5)".
func (q Requirement) Verdict() string {
	if qualifiers := q.Qualifiers(); len(qualifiers) > 0 {
		return fmt.Sprintf("%s (%s)", q.Outcome.Words(), strings.Join(qualifiers, ", "))
	}
	return q.Outcome.Words()
}

// Words says who lacks what.
func (l Lack) Words() string {
	return map[Lack]string{LacksFeature: "lacks feature", LacksControl: "lacks test control", LacksHost: "lacks host"}[l]
}

// ran reports whether the case met the target and the harness held up.
func (c Case) ran() bool { return slices.Contains([]Outcome{Pass, Fail, Blocked, NotShown}, c.Outcome) }

func (c Case) couldNotRun() bool {
	return c.Outcome == Unsupported || c.Outcome == Unavailable || c.Outcome == NotApplicable
}

// broke also holds if only one repetition did, and for an outcome that no case may have.
func (c Case) broke() bool {
	return c.Errors > 0 || !c.ran() && !c.couldNotRun() && c.Outcome != Skipped
}

// Troubled reports whether the case failed, was blocked or broke, so that FailureDetail has something to say.
func (c Case) Troubled() bool { return c.Outcome == Fail || c.Outcome == Blocked || c.broke() }

// breakage follows the ID of a case that broke in a sentence.
func (c Case) breakage() string {
	if c.ran() {
		return fmt.Sprintf("ended in an error in %d of %d runs", c.Errors, c.Runs)
	}
	return "ended in an error: " + c.Reason
}

// qualifiers are what a case lacked, or else how it ran.
func (c Case) qualifiers() []string {
	var qualifiers []string
	add := func(applies bool, qualifier string) {
		if applies {
			qualifiers = append(qualifiers, qualifier)
		}
	}
	if !c.ran() && !c.broke() {
		add(c.Lacks != "", c.Lacks.Words())
		add(c.Optional && c.couldNotRun(), "optional")
		return qualifiers
	}
	add(true, text.Milliseconds(float64(c.DurationMS)))
	add(c.Severity() != "", c.Severity().words())
	add(c.Runs > 1 && c.FailedRuns > 0, fmt.Sprintf("failed in %d of %d runs", c.FailedRuns, c.Runs))
	add(c.Runs > 1 && c.FailedRuns == 0, fmt.Sprintf("%d of %d runs passed", c.Passes, c.Runs))
	add(c.ran() && c.Errors > 0, english.Plural(c.Errors, "error", ""))
	add(c.BlockedBy != "" && c.Outcome == Blocked, "blocked by "+c.BlockedBy)
	add(c.BlockedBy != "" && c.Outcome == Fail, "cut short by "+c.BlockedBy)
	add(c.basis() == Reported, string(Reported))
	add(len(c.Unproven) > 0 && c.Outcome != NotShown, "partly unproven")
	add(c.ProvidedBy == ByHarness, "harness-provided")
	return qualifiers
}
