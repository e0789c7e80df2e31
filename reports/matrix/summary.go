package matrix

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/reports"
)

// summary answers, for one VMM, what a reader comes to ask.
type summary struct {
	Name, Link, Where, Remark, Totals string
	Parts                             []summaryPart
}

type summaryPart struct {
	Heading string
	Items   []item
}

type item struct{ Words, Link string }

// themes names what groups of requirements give a clone. Any other requirement goes by its title.
var themes = []struct{ words, requirements string }{
	{"a new generation ID", "GEN-1 GEN-2 GEN-3"},
	{"a VMClock", "GEN-4"},
	{"a fresh seed", "ENT-1 ENT-2 ENT-3 ENT-4 ENT-5"},
	{"its own identity", "REP-1 REP-2"},
	{"a choice of VPs", "VP-1 VP-2"},
	{"an end to a failed repair", "REP-3 REP-4 REP-5"},
	{"clean-up", "REP-6"},
	{"CPU state", "CPU-1"},
	{"refusal of an unfit host", "CPU-2 CPU-3"},
	{"CPU profiles", "CPU-4"},
	{"sound clocks", "CLK-1 CLK-2 CLK-3 CLK-4 CLK-5"},
	{"the wall clock", "CLK-6 CLK-7"},
	{"a start of all VPs or none", "LIFE-1"},
	{"recovery from a failed snapshot", "LIFE-2"},
	{"private memory", "LIFE-3"},
	{"working devices", "LIFE-4 LIFE-5"},
	{"containment of one failed restore among many", "LIFE-6"},
	{"refusal of a damaged snapshot", "LIFE-7"},
}

func themeOf(q reports.Requirement) string {
	for _, theme := range themes {
		if slices.Contains(strings.Fields(theme.requirements), q.ID) {
			return theme.words
		}
	}
	return cmp.Or(q.Title, q.ID)
}

// standing is where a requirement puts its theme. The highest among the theme's requirements counts.
type standing int

const (
	untested standing = iota
	given
	unknown
	toAdd
	faulty
)

func standingOf(q reports.Requirement) standing {
	switch {
	case q.Outcome == reports.Fail:
		return faulty
	case q.ProvidedBy == reports.ByHarness || q.Outcome == reports.Unsupported && q.Lacks == reports.LacksFeature:
		return toAdd
	case q.Outcome == reports.Blocked || q.Outcome == reports.Error:
		return unknown
	case q.Outcome == reports.Pass || q.Outcome == reports.Partial:
		return given
	}
	return untested
}

// summaries has one entry for each VMM and backend. Of several runs it shows the one with the most failures.
func summaries(columns []column) (all []summary) {
	var keys []string
	groups := map[string][]column{}
	for _, c := range columns {
		if c.run == nil || !c.run.ran() {
			continue
		}
		key := c.run.Target.Name + "\n" + c.run.Target.Backend + "\n" + c.run.Target.Mode
		if c.run.isReference() {
			key = "\n" + c.run.Target.Backend
		}
		if groups[key] == nil {
			keys = append(keys, key)
		}
		groups[key] = append(groups[key], c)
	}
	for _, key := range keys {
		worst := slices.MaxFunc(groups[key], func(a, b column) int { return cmp.Compare(a.run.count(reports.Fail), b.run.count(reports.Fail)) })
		s := summarize(worst)
		if runs := len(groups[key]); runs > 1 {
			s.Totals += fmt.Sprintf(" None of its %d runs has more failures.", runs)
		}
		all = append(all, s)
	}
	return all
}

func (r *run) count(outcome reports.Outcome) (count int) {
	for _, q := range r.Requirements {
		if q.Outcome == outcome {
			count++
		}
	}
	return count
}

func summarize(c column) summary {
	r := c.run
	s := summary{
		Name: c.Name, Link: c.Link, Where: fmt.Sprintf("On %s, %s.", strings.ToUpper(r.Target.Backend), r.environment()),
		Totals: fmt.Sprintf("Of %d requirements, %d pass and %d fail.", len(r.Requirements), r.count(reports.Pass), r.count(reports.Fail)),
	}
	if r.isReference() {
		s.Remark = "This is the suite's own reference VMM, written to pass it. It has no disk or network."
	}
	if r.onTCG() {
		s.Remark = "TCG is QEMU's software CPU, so this says nothing of QEMU on a hypervisor."
	}
	link := func(q reports.Requirement) string { return c.Link + "#" + url.PathEscape(q.ID) }

	var order []string
	members := map[string][]reports.Requirement{}
	for _, q := range r.Requirements {
		if q.Outcome == reports.NotApplicable {
			continue
		}
		theme := themeOf(q)
		if members[theme] == nil {
			order = append(order, theme)
		}
		members[theme] = append(members[theme], q)
	}
	items := map[standing][]item{}
	for _, theme := range order {
		deciding := slices.MaxFunc(members[theme], func(a, b reports.Requirement) int { return cmp.Compare(standingOf(a), standingOf(b)) })
		stands, words := standingOf(deciding), theme
		if stands == given && slices.ContainsFunc(members[theme], func(q reports.Requirement) bool { return q.Outcome != reports.Pass }) {
			words += " (shown in part)"
		}
		items[stands] = append(items[stands], item{words, link(deciding)})
	}
	s.Parts = []summaryPart{{"Gives a clone by itself", items[given]}, {"Its user must add", items[toAdd]}, {"Faults found", r.faults(link)}}
	for i, part := range s.Parts {
		if len(part.Items) == 0 {
			s.Parts[i].Items = []item{{Words: []string{"nothing that was shown", "nothing", "none"}[i]}}
		}
	}
	if open := slices.Concat(items[unknown], items[untested]); len(open) > 0 {
		s.Parts = append(s.Parts, summaryPart{"Not shown either way", open})
	}
	return s
}

// faults names each traced cause once, and any other failure by its requirement, worst first. An intermittent fault that this run
// missed is named too, so that the run's passes do not hide it.
func (r *run) faults(link func(reports.Requirement) string) (found []item) {
	bySeverity := map[reports.Severity][]item{}
	add := func(severity reports.Severity, words, link string, tags ...string) {
		if severity != "" {
			tags = slices.Insert(tags, 0, string(severity))
		}
		if len(tags) > 0 {
			words += " (" + strings.Join(tags, ", ") + ")"
		}
		if !slices.ContainsFunc(bySeverity[severity], func(listed item) bool { return listed.Words == words }) {
			bySeverity[severity] = append(bySeverity[severity], item{words, link})
		}
	}
	for _, q := range r.Requirements {
		if q.Outcome != reports.Fail {
			continue
		}
		causes := r.CausesOf(q.ID, r.causes)
		if len(causes) == 0 {
			add(q.Severity, q.ID+" fails: "+q.Title, link(q))
		}
		for _, cause := range causes {
			add(cmp.Or(cause.Severity, q.Severity), cause.Title, link(q))
		}
	}
	for _, cause := range r.causes {
		if cause.Intermittent && !slices.ContainsFunc(r.Cases, cause.Explains) {
			add(cause.Severity, cause.Title, "", "intermittent, and not seen in this run")
		}
	}
	for _, severity := range []reports.Severity{reports.Critical, reports.Major, reports.Minor, reports.Note, ""} {
		found = append(found, bySeverity[severity]...)
	}
	return found
}

// lead says what the results are, before any is read.
func lead(runs []*run) string {
	text := "clonecheck restores clones from one snapshot, and checks them from inside."
	if !slices.ContainsFunc(runs, func(r *run) bool { return r.environment() != reports.Emulated }) {
		text += " Every result here is from an emulated CPU, and none is from hardware."
	}
	return text
}
