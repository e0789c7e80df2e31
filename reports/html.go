package reports

import (
	"net/url"
	"strings"

	"github.com/clonecheck/clonecheck/reports/internal/files"
	"github.com/clonecheck/clonecheck/reports/internal/page"
	"github.com/clonecheck/clonecheck/reports/internal/plot"
)

type reportView struct {
	Title         string
	Totals, Facts []fact
	Caveats       []string
	Problems      []Case
	Bounds        []Bound
	Requirements  []requirementView
	Cases         []caseView
}

type requirementView struct {
	Requirement
	Coverage string
	Gaps     []string
	Cases    []shareView
}

// shareView is what one case shows of a requirement.
type shareView struct {
	ID       string
	Outcome  Outcome
	Optional bool
}

type caseView struct {
	Case
	Qualifiers         []string
	Checks, MoreChecks []Check
	Timelines          []plot.Timeline
	Plots              []plot.Clocks
	Files              []fileView
}

type fileView struct{ Name, Link string }

func (r *Report) html(dir string) ([]byte, error) {
	view := reportView{Title: r.title(), Totals: r.totals(), Facts: r.facts(), Caveats: r.caveats(), Bounds: r.Bounds}
	for _, q := range r.Requirements {
		row := requirementView{Requirement: q, Coverage: r.coverage(q.ID), Gaps: r.gaps(q.ID)}
		for _, c := range r.casesOf(q.ID) {
			row.Cases = append(row.Cases, shareView{c.ID, c.outcomeFor(q.ID), c.Optional})
		}
		view.Requirements = append(view.Requirements, row)
	}
	for _, c := range r.Cases {
		if c.Troubled() || len(r.faults(c)) > 0 {
			view.Problems = append(view.Problems, c)
		}
		view.Cases = append(view.Cases, viewCase(c, dir))
	}
	return page.Render("report.html", view)
}

func viewCase(c Case, dir string) caseView {
	// Broken checks are always in view. Those that held fold away once there are this many rows.
	const unfolded = 8
	view := caseView{Case: c, Qualifiers: c.qualifiers(), Timelines: timelines(c.Evidence.Timeline)}
	for _, check := range c.Evidence.Checks {
		if check.Held && len(view.Checks) >= unfolded {
			view.MoreChecks = append(view.MoreChecks, check)
		} else {
			view.Checks = append(view.Checks, check)
		}
	}
	for _, series := range c.Evidence.Clocks {
		var readings []plot.Point
		for _, point := range series.Points {
			readings = append(readings, plot.Point{X: point.HostMS, Y: point.GuestMS})
		}
		pause := plot.Range{Low: series.PauseStartMS, High: series.PauseEndMS}
		view.Plots = append(view.Plots, plot.NewClocks(series.Clock, series.Policy, pause, readings))
	}
	for _, name := range c.Evidence.Files {
		file := fileView{Name: name}
		if files.Present(dir, name) {
			// The leading dot keeps a colon in the name from making a scheme.
			file.Link = (&url.URL{Path: "./" + name}).EscapedPath()
		}
		view.Files = append(view.Files, file)
	}
	return view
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
