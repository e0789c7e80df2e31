package reports

import (
	"cmp"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/reports/internal/files"
	"github.com/clonecheck/clonecheck/reports/internal/page"
	"github.com/clonecheck/clonecheck/reports/internal/plot"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// Setting is what a report's page has from the site around it.
type Setting struct {
	// Matrix is the link to the site's index. With a requirement's ID appended, Row is the link to its row there.
	Matrix, Row string
	Causes      []Cause
}

// WritePage replaces dir/report.html with one that stands in a site.
func (r *Report) WritePage(dir string, setting Setting) error {
	data, err := r.judged().html(dir, setting)
	if err != nil {
		return err
	}
	return files.Write(filepath.Join(dir, htmlFile), data)
}

type reportView struct {
	Setting
	Title, Repository string
	Environment       Environment
	Totals, Facts     []fact
	Caveats           []string
	Overview          []harmList
	Bounds            []Bound
	Requirements      []requirementView
	Cases             []caseView
}

type requirementView struct {
	Requirement
	Explanation string
	Gaps        []string
	Causes      []causeView
	Unseen      []Cause
	Cases       []partView
}

// partView is what one case shows of a requirement.
type partView struct {
	ID, Title, Reason string
	Outcome           Outcome
	Optional          bool
}

type caseView struct {
	Case
	Qualifiers         []string
	Causes             []causeView
	Checks, MoreChecks []Check
	// Timelines are always in view. They are those of the VMs that a missed check names, or else the first.
	Timelines, MoreTimelines []plot.Timeline
	Plots                    []plot.Clocks
	Files                    []fileView
	Advice                   string
	BugReports               []bugView
}

// bugView is the bug report of one cause.
type bugView struct{ Title, Text string }

type fileView struct{ Name, Link string }

func (r *Report) html(dir string, setting Setting) ([]byte, error) {
	view := reportView{
		Setting: setting, Title: r.title(), Repository: Repository, Environment: r.Host.Environment, Totals: r.totals(), Facts: r.facts(), Caveats: r.caveats(), Bounds: r.Bounds,
	}
	causes := WithCauses(setting.Causes, r.KnownFaults...)
	view.Overview = r.overview(causes)
	for _, q := range r.Requirements {
		section := requirementView{Requirement: q, Explanation: r.Explain(q), Gaps: r.gaps(q.ID), Causes: viewCauses(r.CausesOf(q.ID, causes), r.Cases...)}
		section.Unseen = r.Unseen(q.ID, causes)
		for _, c := range r.casesOf(q.ID) {
			part := partView{c.ID, c.Title, text.Clip(c.reasonFor(q.ID), 400), c.outcomeFor(q.ID), c.Optional}
			if c.Outcome == Fail && part.Outcome != Fail && part.Reason == "" {
				part.Reason = "Its checks of " + q.ID + " passed. The case fails " + strings.Join(c.blamed(), " and ") + "."
			}
			section.Cases = append(section.Cases, part)
		}
		view.Requirements = append(view.Requirements, section)
	}
	for _, c := range r.Cases {
		view.Cases = append(view.Cases, r.viewCase(c, dir, causes))
	}
	return page.Render("report.html", view)
}

func (r *Report) viewCase(c Case, dir string, causes []Cause) caseView {
	view := caseView{Case: c, Qualifiers: c.qualifiers(), Plots: plots(c.Evidence.Clocks)}
	view.Causes = viewCauses(causes, c)
	view.Checks, view.MoreChecks = foldChecks(c)
	view.Timelines, view.MoreTimelines = foldTimelines(c)
	for _, name := range c.Evidence.Files {
		file := fileView{Name: name}
		if files.Present(dir, name) {
			// The leading dot keeps a colon in the name from making a scheme.
			file.Link = (&url.URL{Path: "./" + name}).EscapedPath()
		}
		if file.Link != "" || c.Troubled() {
			view.Files = append(view.Files, file)
		}
	}
	if c.Outcome == Fail || c.Outcome == Blocked {
		view.Advice = r.rerunAdvice(c, view.Causes)
		for _, share := range Shares(c, causes) {
			title := strings.Join(share.Requirements, ", ")
			if share.Cause != nil {
				title = share.Cause.Title
			}
			if share.Checks[0].Severity != Note {
				view.BugReports = append(view.BugReports, bugView{title, r.bugReport(c, share)})
			}
		}
	}
	return view
}

// foldChecks keeps the missed checks in view, worst first, or if there are none the first few.
func foldChecks(c Case) (shown, folded []Check) {
	const unfolded = 8
	missed := len(c.Missed()) > 0
	held := slices.DeleteFunc(slices.Clone(c.Evidence.Checks), func(check Check) bool { return !check.Held })
	for _, check := range slices.Concat(c.Missed(), held) {
		check.What, check.Expected, check.Observed = check.Name(), Plain(check.Expected), Plain(check.Observed)
		if check.Held && (missed || len(shown) >= unfolded) {
			folded = append(folded, check)
		} else {
			shown = append(shown, check)
		}
	}
	return shown, folded
}

func foldTimelines(c Case) (shown, folded []plot.Timeline) {
	var named []string
	for _, check := range c.brokenChecks() {
		if check.VM != "" {
			named = append(named, check.VM)
			continue
		}
		named = append(named, strings.FieldsFunc(check.What+" "+check.Observed, func(r rune) bool { return strings.ContainsRune(" :,/", r) })...)
	}
	for _, timeline := range timelines(c.Evidence.Timeline) {
		if slices.Contains(named, timeline.VM) {
			shown = append(shown, timeline)
		} else {
			folded = append(folded, timeline)
		}
	}
	// If the VM that failed has no timeline, another's would mislead.
	if len(shown) == 0 && len(folded) > 0 && !slices.ContainsFunc(c.brokenChecks(), func(check Check) bool { return check.VM != "" }) {
		// The second timeline is of the newest clone that was there when a check was missed.
		at := min(len(folded)-1, len(c.brokenChecks()), 1)
		shown = []plot.Timeline{folded[at]}
		folded = slices.Delete(folded, at, at+1)
	}
	return shown, folded
}

func timelines(spans []Span) []plot.Timeline {
	var vms []string
	bars := map[string][]plot.Bar{}
	for _, span := range spans {
		if bars[span.VM] == nil {
			vms = append(vms, span.VM)
		}
		bars[span.VM] = append(bars[span.VM], plot.Bar{
			Name: span.Name, Repair: strings.HasPrefix(span.Name, "repair/"), StartMS: span.StartMS, DurationMS: span.DurationMS,
		})
	}
	var figures []plot.Timeline
	for _, vm := range vms {
		figures = append(figures, plot.NewTimeline(vm, bars[vm]))
	}
	return figures
}

func plots(clocks []ClockSeries) (figures []plot.Clocks) {
	for _, series := range clocks {
		var readings []plot.Point
		for _, point := range series.Points {
			readings = append(readings, plot.Point{X: point.HostMS, Y: point.GuestMS})
		}
		var verdict *plot.Verdict
		rule := "policy " + cmp.Or(series.Policy, "unknown")
		if a := series.Allowed; a != nil {
			verdict = &plot.Verdict{Allowed: plot.Range{Low: a.LeastMS, High: a.MostMS}, Held: a.Held}
			rule = map[bool]string{true: "must count the pause", false: "must stand still in the pause"}[a.Counts] + ", under the " + rule
		}
		figures = append(figures, plot.NewClocks(series.Clock, rule, plot.Range{Low: series.PauseStartMS, High: series.PauseEndMS}, readings, verdict))
	}
	return figures
}
