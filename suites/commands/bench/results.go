package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/clonecheck/clonecheck/reports"
)

// The file's name and the version of its format.
const (
	File   = "bench.json"
	Schema = 1
)

// Results is one run.
type Results struct {
	Schema  int       `json:"schema"`
	Suite   string    `json:"suite"`
	Started time.Time `json:"started"`
	Targets []Column  `json:"targets"`
}

// Column is one target's results.
type Column struct {
	Target  reports.Target `json:"target"`
	Host    reports.Host   `json:"host,omitzero"`
	Guest   reports.Guest  `json:"guest,omitzero"`
	Figures []Figure       `json:"figures,omitempty"`
	// Ratio compares the first target with this one.
	Ratio *Ratio `json:"first_target_ratio,omitempty"`
	Gaps  []Gap  `json:"not_measured,omitempty"`
}

// Gap is a part that has no figures.
type Gap struct {
	Part   string `json:"part"`
	Reason string `json:"reason"`
}

// rows lists the measures of all targets. Each follows the one that it followed for its own target.
func (r Results) rows() (rows []Figure) {
	for _, column := range r.Targets {
		next := 0
		for _, figure := range column.Figures {
			at := slices.IndexFunc(rows, func(row Figure) bool { return row.Name == figure.Name })
			if at < 0 {
				at, rows = next, slices.Insert(rows, next, figure)
			}
			next = at + 1
		}
	}
	return rows
}

func (c Column) cell(name string) string {
	at := slices.IndexFunc(c.Figures, func(figure Figure) bool { return figure.Name == name })
	if at < 0 {
		return "-"
	}
	figure := c.Figures[at]
	if figure.Samples == 1 {
		return short(figure.P50)
	}
	return short(figure.P50) + " / " + short(figure.P99)
}

// short keeps three digits, or all that are before the point.
func short(value float64) string {
	if value >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

func (r Ratio) sentence(first, other string) string {
	interval := "too few for an interval"
	if r.High > 0 {
		interval = fmt.Sprintf("95%% interval %.2f to %.2f", r.Low, r.High)
	}
	return fmt.Sprintf("%s restores in %.2f of the time of %s (the median of %d rounds; %s).", first, r.P50, other, r.Rounds, interval)
}

// Table has the measures down and the targets across, and then says where each ran and what is missing.
func (r Results) Table() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	line := func(label string, cell func(Column) string) {
		fmt.Fprint(table, reports.Printable(label))
		for _, column := range r.Targets {
			fmt.Fprint(table, "\t", reports.Printable(cell(column)))
		}
		fmt.Fprintln(table)
	}
	line("p50 / p99", func(c Column) string { return c.Target.Name })
	for _, row := range r.rows() {
		label := row.Name
		if _, detail, ok := strings.Cut(label, ": "); ok {
			label = "  " + detail
		}
		if row.Unit != "" {
			label += " (" + row.Unit + ")"
		}
		line(label, func(c Column) string { return c.cell(row.Name) })
	}
	_ = table.Flush() // A strings.Builder takes every write.
	text.WriteString("\n")
	for _, c := range r.Targets {
		if c.Ratio != nil {
			fmt.Fprintln(&text, reports.Printable(c.Ratio.sentence(r.Targets[0].Target.Name, c.Target.Name)))
		}
	}
	for _, c := range r.Targets {
		if len(c.Figures) > 0 {
			fmt.Fprintln(&text, reports.Printable(fmt.Sprintf("%s %s ran on %s, %s: %s.", c.Target.Name, c.Target.Version, c.Target.Backend, c.Host.Environment, c.Host.CPU)))
		}
		for _, gap := range c.Gaps {
			fmt.Fprintln(&text, reports.Printable(fmt.Sprintf("%s, %s: not measured: %s", c.Target.Name, gap.Part, gap.Reason)))
		}
	}
	if slices.ContainsFunc(r.Targets, func(c Column) bool { return c.Host.Environment == reports.Emulated }) {
		text.WriteString("Emulated times say nothing about hardware.\n")
	}
	return text.String()
}
