package matrix

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// summary is a VMM's row in the first table, from all its runs on one backend.
type summary struct {
	Name, Anchor, Remark string
	Answers              []answer
	// Counts has the number of faults of each severity, and Worst the first of them.
	Counts string
	Worst  *fault
	Fit    string
	Faults []fault
}

// finding is what some cases show of a question. Of several, the highest counts.
type finding int

const (
	untested finding = iota
	yes
	// byUser means that the harness did the work, as the VMM's users must.
	byUser
	notAlways
	no
)

// answer is a finding in words, with a link to its evidence.
type answer struct {
	Words, Style, Link string
	finding            finding
}

// question is a column of the first table.
type question struct {
	Heading, requirement string
	cases                []string
	// tries says that the checks are one trial with many inputs, so that a few failures are "not always".
	tries bool
}

var (
	reseeds       = question{"A clone's kernel reseeds", "GEN-2", []string{"gen/guest-learns", "gen/kernel-random"}, false}
	privateMemory = question{"Its memory is private", "LIFE-3", []string{"life/private-memory"}, false}
	privateDisk   = question{"Its disk is private", "DISK-2", []string{"disk/private"}, false}
	refusesHost   = question{"An unfit host is refused", "CPU-2", []string{"cpu/lesser-host", "cpu/lesser-model", "cpu/other-vendor"}, true}
	questions     = []question{reseeds, privateMemory, privateDisk, refusesHost}
)

func (q question) in(r *run, c reports.Case) finding {
	var passed, failed int
	for _, check := range c.Evidence.Checks {
		if check.Held && check.Requirement == q.requirement {
			passed++
		}
	}
	for _, share := range reports.Shares(c, r.causes) {
		for _, check := range share.Checks {
			// A report without severities calls a failure what its cause may call a note.
			if check.Severity == "" && share.Cause != nil && share.Cause.Severity == reports.Note {
				return untested
			}
			if check.Requirement == q.requirement && check.Fails() {
				failed++
			}
		}
	}
	switch {
	case failed > 0 && q.tries && 4*failed < passed:
		return notAlways
	case failed > 0 || c.Outcome == reports.Unsupported && c.Lacks == reports.LacksFeature && !c.Optional:
		return no
	case passed == 0 || !c.Concluded():
		return untested
	case c.ProvidedBy == reports.ByHarness && (len(c.ProvidedFor) == 0 || slices.Contains(c.ProvidedFor, q.requirement)):
		return byUser
	case slices.ContainsFunc(r.causes, func(cause reports.Cause) bool { return cause.Intermittent && cause.Names(c.ID) }):
		return notAlways
	}
	return yes
}

// answer gives each architecture's worst finding, in one phrase if they agree.
func (q question) answer(columns []column) answer {
	words := map[finding]string{untested: "Not tested", yes: "Yes", byUser: "Only if you see to it", notAlways: "Not always", no: "No"}
	styles := map[finding]string{untested: neverRun.Style, yes: "pass", byUser: "partial", notAlways: "partial", no: "blocked"}
	var worst answer
	found := map[string]finding{}
	for _, column := range columns {
		for _, c := range column.run.Cases {
			if !slices.Contains(q.cases, c.ID) {
				continue
			}
			f, architecture := q.in(column.run, c), column.Architecture
			if f > worst.finding {
				worst = answer{finding: f, Link: column.Link + "#" + url.PathEscape(c.ID)}
			}
			found[architecture] = max(found[architecture], f)
		}
	}
	worst.Words, worst.Style = words[worst.finding], styles[worst.finding]
	architectures := slices.DeleteFunc(architecturesOf(columns), func(a string) bool { return found[a] == untested })
	if slices.ContainsFunc(architectures, func(a string) bool { return found[a] != worst.finding }) {
		var parts []string
		for _, architecture := range architectures {
			parts = append(parts, words[found[architecture]]+" on "+arch.Title(architecture))
		}
		worst.Words, worst.Style = strings.Join(parts, ". "), styles[notAlways]
	}
	return worst
}

// summaries has one entry for each VMM and backend. All builds of the reference VMM share one.
func summaries(columns []column) (all []summary) {
	var keys []string
	groups := map[string][]column{}
	for _, c := range columns {
		if !c.run.ran() {
			continue
		}
		key := c.run.vmm() + " on " + c.run.Target.Backend
		if groups[key] == nil {
			keys = append(keys, key)
		}
		groups[key] = append(groups[key], c)
	}
	for i, key := range keys {
		all = append(all, summarize(groups[key], fmt.Sprintf("faults-%d-%s", i+1, text.Slug(text.Clip(key, headingLimit)))))
	}
	return all
}

func summarize(columns []column, anchor string) summary {
	r := columns[0].run
	s := summary{Name: text.Clip(r.vmm(), headingLimit), Anchor: anchor, Faults: faultsOf(columns, anchor)}
	switch {
	case r.isReference():
		s.Remark = "The suite's own VMM"
	case r.onTCG():
		s.Remark = "On TCG, its software CPU"
	case r.Target.Backend != "kvm" && r.Target.Backend != "":
		s.Remark = "On " + text.Clip(strings.ToUpper(r.Target.Backend), headingLimit)
	}
	// A mode is the user's choice, so it does not change the answers if the default has run.
	usual := slices.DeleteFunc(slices.Clone(columns), func(c column) bool { return c.Mode != "" })
	if len(usual) == 0 {
		usual = columns
	}
	for _, q := range questions {
		s.Answers = append(s.Answers, q.answer(usual))
	}
	var counts []string
	for _, severity := range []reports.Severity{reports.Critical, reports.Major, reports.Minor, ""} {
		if n := len(s.faultsOf(severity)); n > 0 {
			counts = append(counts, fmt.Sprint(n, " ", cmp.Or(severity, "not weighed")))
		}
	}
	if s.Counts = cmp.Or(strings.Join(counts, ", "), "None found"); len(counts) > 0 {
		s.Worst = &s.Faults[0]
	}
	s.Fit = fitOn(usual)
	return s
}

func architecturesOf(columns []column) (architectures []string) {
	for _, c := range columns {
		architectures = append(architectures, c.Architecture)
	}
	slices.Sort(architectures)
	return slices.Compact(architectures)
}

// fitOn gives each architecture a sentence of its own if they differ, so that only a portable fault counts against both.
func fitOn(columns []column) string {
	var sentences, named []string
	for _, architecture := range architecturesOf(columns) {
		own := slices.DeleteFunc(slices.Clone(columns), func(c column) bool { return c.Architecture != architecture })
		portable := slices.DeleteFunc(faultsOf(columns, ""), func(f fault) bool { return !f.Portable })
		sentence := summary{Faults: append(faultsOf(own, ""), portable...)}.fit(own[0].run.isReference(), reseeds.answer(own), privateMemory.answer(own), refusesHost.answer(own))
		sentences, named = append(sentences, sentence), append(named, "On "+arch.Title(architecture)+": "+strings.ToLower(sentence[:1])+sentence[1:])
	}
	if len(slices.Compact(sentences)) == 1 {
		return sentences[0]
	}
	return strings.Join(named, " ")
}

func (s summary) faultsOf(severity reports.Severity) []fault {
	return slices.DeleteFunc(slices.Clone(s.Faults), func(f fault) bool { return f.Severity != severity })
}

// fit says in a sentence what the VMM is fit for.
func (s summary) fit(reference bool, reseeding, memory, refusal answer) string {
	switch {
	case reference:
		return "Reading and testing. It was written to pass."
	case memory.finding == no:
		return "Saving and resuming one VM, but not cloning."
	case memory.finding == untested || reseeding.finding == untested:
		return "Too little was tested to say."
	}
	sentence := "Clones on identical hosts"
	if refusal.finding == yes {
		sentence = "Clones on mixed hosts"
	}
	var conditions []string
	if reseeding.finding != yes {
		conditions = append(conditions, "reseed their kernels")
	}
	if slices.ContainsFunc(s.faultsOf(reports.Critical), func(f fault) bool { return !slices.Equal(f.requirements, []string{reseeds.requirement}) }) {
		conditions = append(conditions, "avoid its critical faults")
	}
	if len(conditions) > 0 {
		sentence += ", if you " + english.WordSeries(conditions, "and")
	}
	return sentence + "."
}

// duties are what the harness can do for a clone in its VMM's place.
var duties = []struct{ words, requirement string }{
	{"a seed", "ENT-1"}, {"its identity", "REP-2"}, {"its network addresses", "NET-2"}, {"the right wall clock", "CLK-6"},
}

// everyUsersDuty names what no VMM but the reference one was seen to do by itself.
func everyUsersDuty(runs []*run) string {
	var left []string
	for _, duty := range duties {
		var provided, own bool
		for _, r := range runs {
			for _, q := range r.Requirements {
				if q.ID == duty.requirement && !r.isReference() {
					provided = provided || q.ProvidedBy == reports.ByHarness
					own = own || q.ProvidedBy != reports.ByHarness && (q.Outcome == reports.Pass || q.Outcome == reports.Partial)
				}
			}
		}
		if provided && !own {
			left = append(left, duty.words)
		}
	}
	const always = "No VMM can renew the random state that a process has cached."
	if len(left) == 0 {
		return always
	}
	return "With each of these VMMs, you must give a clone " + english.OxfordWordSeries(left, "and") + " yourself. " + always
}

// lead says what the results are, before any is read.
func lead(runs []*run) string {
	text := "clonecheck restores clones from one snapshot, and checks them from inside."
	if !slices.ContainsFunc(runs, func(r *run) bool { return r.environment() != reports.Emulated }) {
		text += " Every result here is from an emulated CPU."
	}
	return text
}
