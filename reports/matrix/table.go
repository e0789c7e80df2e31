package matrix

import (
	"cmp"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// table is what both the page and the Markdown show.
type table struct {
	Lead, Duty, NeverRun, Repository string
	Questions                        []question
	Summaries                        []summary
	Groups                           []group
	Choices                          []choice
	Terms                            []term
	Columns                          []column
	Rows                             []row
	FactNames                        []string
	UnitTested                       *explained
	Legend                           []explained
}

// column is one run. Key names it in a link's query.
type column struct {
	Key, Name, Link, Architecture, Mode string
	Details, Facts                      []string
	run                                 *run
	faults                              []fault
	// group is the key of its table.
	group string
}

// ModeKey names the mode in a link's query. The default sorts first.
func (c column) ModeKey() string {
	if c.Mode == "" {
		return "default"
	}
	return "mode-" + c.Mode
}

// Where tells the column from the others of its VMM.
func (c column) Where() string { return c.Label() + ", on " + hostOf(c.run) }

// Label names the column in one line, where there is no heading above a cell.
func (c column) Label() string { return strings.Join(append([]string{c.Name}, c.Details...), ", ") }

type row struct {
	reports.Requirement
	Cells []cell
}

// cell says everything in words. Style only repeats it, in borders and colour.
type cell struct {
	Word, Style, Link, Reason string
	Tags                      []string
	// Faults are the titles of its causes, or else its failures.
	Faults []string
}

// Result is the same for two cells that say the same for the same reasons, on whatever host.
func (c cell) Result() string {
	tags := slices.DeleteFunc(slices.Clone(c.Tags), func(tag string) bool { return slices.Contains(slices.Collect(maps.Values(environmentTags)), tag) })
	return strings.Join(slices.Concat([]string{c.Word}, tags, c.Faults), "; ")
}

var (
	neverRun   = cell{Word: "never run", Style: "never-run"}
	unitTested = cell{Word: "unit-tested only", Style: "unit-tested"}
)

// frontiers are named as never run until a report shows a verdict from there.
var frontiers = []struct {
	name      string
	reachedBy func(*run) bool
}{
	{"bare metal", func(r *run) bool { return r.environment() == reports.BareMetal }},
	{"Intel hardware", onIntel},
	{"MSHV", onMSHV},
}

// onIntel does not count an emulator that merely gives Intel's name.
func onIntel(r *run) bool {
	return r.environment() != reports.Emulated && strings.Contains(cmp.Or(r.Host.Vendor, r.Host.CPU), "Intel")
}

func onMSHV(r *run) bool { return strings.EqualFold(r.Target.Backend, "mshv") }

func newTable(runs []*run) table {
	t := table{
		Lead: lead(runs), Duty: everyUsersDuty(runs), Repository: reports.Repository, Questions: questions, Legend: legend(runs), Terms: terms,
		FactNames: []string{"Commit", "Backend", "Host", "CPU", "Host kernel", "Guest kernel", "Agent", "Suite", "Date", "Notes"},
	}
	for _, r := range runs {
		t.Columns = append(t.Columns, newColumn(r))
		// A requirement that earlier columns lack goes after the one that precedes it in this run.
		at := -1
		for _, requirement := range r.Requirements {
			if i := slices.IndexFunc(t.Rows, func(listed row) bool { return listed.ID == requirement.ID }); i >= 0 {
				at = i
			} else {
				at++
				t.Rows = slices.Insert(t.Rows, at, row{Requirement: requirement})
			}
		}
	}
	distinguish(t.Columns)
	for i, c := range t.Columns {
		t.Columns[i].faults = c.run.faults(c)
	}
	t.Summaries = summaries(t.Columns)
	reached := func(by func(*run) bool) bool {
		return slices.ContainsFunc(runs, func(r *run) bool { return r.ran() && by(r) })
	}
	var never []string
	for _, frontier := range frontiers {
		if !reached(frontier.reachedBy) {
			never = append(never, frontier.name)
		}
	}
	t.NeverRun = strings.Join(never, ", ")
	if !reached(func(r *run) bool { return onMSHV(r) && r.Target.Name == "clonecheck" }) {
		t.UnitTested = &explained{unitTested, "The in-tree MSHV backend is unit-tested against a model, never run on a hypervisor."}
	}
	for i := range t.Rows {
		for _, c := range t.Columns {
			t.Rows[i].Cells = append(t.Rows[i].Cells, c.cell(t.Rows[i].ID))
		}
	}
	t.Groups = groupsOf(t.Columns, t.Rows)
	t.Choices = choicesOf(t.Groups)
	return t
}

// headingLimit keeps a long name from crowding the results out of view. The list of runs has it in full.
const headingLimit = 32

func newColumn(r *run) column {
	date := ""
	if !r.Started.IsZero() {
		date = r.Started.UTC().Format(time.DateOnly)
	}
	notes := r.warnings()
	if r.Target.Note != "" {
		notes = append(notes, r.Target.Note)
	}
	tag, migration := r.Migration()
	if tag != "" {
		notes = append(notes, migration)
	}
	c := column{
		Name: text.Clip(strings.TrimSpace(r.Target.Name+" "+r.Target.Version), headingLimit),
		Link: r.folder + "/report.html",
		Key:  path.Base(r.folder), Architecture: r.Host.Arch(), Mode: text.Clip(r.Target.Mode, headingLimit),
		Facts: []string{
			r.Target.Commit, r.Target.Backend, hostOf(r), r.Host.CPU, r.Host.Kernel, r.Guest.Kernel, r.Guest.Agent, r.Suite, date,
			strings.Join(notes, "; "),
		},
		run: r,
	}
	if r.Target.Backend != "kvm" && r.Target.Backend != "" {
		c.Details = append(c.Details, "on "+text.Clip(r.Target.Backend, headingLimit))
	}
	if r.Target.Mode != "" {
		c.Details = append(c.Details, "mode "+c.Mode)
	}
	if r.Target.RestoreVersion != "" {
		c.Details = append(c.Details, "restored by "+text.Clip(r.Target.RestoreVersion, headingLimit))
	}
	if tag != "" {
		c.Details = append(c.Details, tag)
	}
	if r.Target.Name == portsReference {
		c.Details = append(c.Details, "reference, with I/O ports in place of ACPI and vsock")
	} else if r.isReference() {
		c.Details = append(c.Details, "reference")
	}
	return c
}

// distinguish adds to the headings of one VMM the hosts and guests in which its runs differ, and then to headings that
// still read alike whatever else does.
func distinguish(columns []column) {
	addDiffering(columns, func(c column) string { return c.run.Target.Name + "\n" + c.run.Target.Backend + "\n" + hostOf(c.run) },
		func(r *run) string { return r.Host.CPU },
		func(r *run) string { return "host " + r.Host.Kernel },
		func(r *run) string { return "guest " + r.Guest.Kernel },
		func(r *run) string { return "agent " + r.Guest.Agent })
	addDiffering(columns, column.Where,
		func(r *run) string { return "suite " + r.Suite },
		func(r *run) string { return r.Target.Note },
		func(r *run) string { return "image " + text.Clip(strings.TrimPrefix(r.Guest.Image, "sha256:"), 9) })
}

func addDiffering(columns []column, groupOf func(column) string, facts ...func(*run) string) {
	groups := map[string][]*column{}
	for i, c := range columns {
		groups[groupOf(c)] = append(groups[groupOf(c)], &columns[i])
	}
	for _, group := range groups {
		for _, fact := range facts {
			if slices.ContainsFunc(group, func(c *column) bool { return fact(c.run) != fact(group[0].run) }) {
				for _, c := range group {
					c.Details = append(c.Details, text.Clip(fact(c.run), headingLimit))
				}
			}
		}
	}
}

func (c column) cell(id string) cell {
	i := slices.IndexFunc(c.run.Requirements, func(q reports.Requirement) bool { return q.ID == id })
	if i < 0 {
		return cell{Word: "not in suite", Style: neverRun.Style, Link: c.Link}
	}
	result := outcomeCell(c.run.Requirements[i], c.run.environment())
	if !c.run.ran() && result.Style == neverRun.Style {
		result = neverRun
	}
	result.Link, result.Reason = c.Link+"#"+url.PathEscape(id), c.run.Explain(c.run.Requirements[i])
	for _, f := range c.faults {
		if slices.Contains(f.requirements, id) {
			title := f.Title
			if f.Why == "" {
				title = text.Clip(f.Seen, 160)
			}
			result.Faults = append(result.Faults, title)
		}
	}
	for _, cause := range c.run.Unseen(id, c.run.causes) {
		if result.Faults = append(result.Faults, cause.Title); result.Word != reports.Fail.Words() && !slices.Contains(result.Tags, rareFault) {
			result.Tags = append(result.Tags, rareFault)
		}
	}
	slices.Sort(result.Faults)
	result.Faults = slices.Compact(result.Faults)
	return result
}

const rareFault = "but for a rare fault"

var environmentTags = map[reports.Environment]string{
	reports.BareMetal: "hardware", reports.Virtualized: "nested", reports.Emulated: "emulated",
}

func outcomeCell(q reports.Requirement, environment reports.Environment) cell {
	c := cell{Word: q.Outcome.Words(), Style: string(q.Outcome), Tags: q.Qualifiers()}
	switch q.Outcome {
	case reports.Pass, reports.Fail, reports.Partial, reports.Blocked:
		c.Style += " " + string(environment)
		c.Tags = append(c.Tags, environmentTags[environment])
		if q.ProvidedBy == reports.ByHarness && q.Outcome != reports.Fail {
			c.Style += " harness"
		}
	case reports.Unsupported:
		c.Style += " " + string(q.Lacks)
	case reports.Unavailable, reports.Skipped, reports.Uncovered, reports.NotShown, reports.NotApplicable:
		c.Style = neverRun.Style
	}
	if q.Basis == reports.Reported {
		c.Style += " reported"
		c.Tags = append(c.Tags, string(q.Basis))
	}
	return c
}
