// Package plot lays out the figures of a report's page. Its numbers are untrusted, and whatever they are,
// every coordinate stays inside its figure.
package plot

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// Range is the values that an axis covers.
type Range struct{ Low, High float64 }

func (r *Range) include(values ...float64) {
	r.Low, r.High = min(r.Low, slices.Min(values)), max(r.High, slices.Max(values))
}

// place maps a value to a coordinate between from and to.
func (r Range) place(value, from, to float64) float64 {
	share := (value - r.Low) / (r.High - r.Low)
	if math.IsNaN(share) {
		share = 0
	}
	return round(from + max(0, min(share, 1))*(to-from))
}

func round(v float64) float64 { return math.Round(v*100) / 100 }

// Bar is one phase. NewTimeline sets Left and Width, in percent.
type Bar struct {
	Name                string
	Repair              bool
	StartMS, DurationMS float64
	Left, Width         float64
}

// Timeline is the phases of one restore.
type Timeline struct {
	VM      string
	TotalMS float64
	Bars    []Bar
}

// NewTimeline puts bars in order of their start, on one scale.
func NewTimeline(vm string, bars []Bar) Timeline {
	// A phase too short to see still gets a sliver.
	const minWidth = 0.1
	bars = slices.SortedStableFunc(slices.Values(bars), func(a, b Bar) int { return cmp.Compare(a.StartMS, b.StartMS) })
	var axis Range
	for _, bar := range bars {
		axis.include(bar.StartMS, bar.StartMS+bar.DurationMS)
	}
	for i, bar := range bars {
		left := axis.place(bar.StartMS, 0, 100-minWidth)
		bars[i].Left, bars[i].Width = left, max(round(axis.place(bar.StartMS+bar.DurationMS, 0, 100)-left), minWidth)
	}
	return Timeline{VM: vm, TotalMS: axis.High - axis.Low, Bars: bars}
}

// Point is a reading, with the host's time as X and the guest's as Y, or its place in a figure.
type Point struct{ X, Y float64 }

// Clocks is a guest clock drawn against the host's.
type Clocks struct {
	// Rule says what the clock had to do.
	Clock, Rule           string
	Verdict               *Verdict
	HostMS, GuestMS       Range
	PauseLeft, PauseWidth float64
	// HostFrom and HostTo are the line that a clock which never paused would follow.
	HostFrom, HostTo Point
	Points           []Point
	// Step says in words what the figure shows.
	Step string
}

// Verdict is how the last reading was judged. NewClocks places the allowed range, from Top down.
type Verdict struct {
	Allowed     Range
	Held        bool
	Top, Height float64
}

// The area inside the axes that report.html draws.
const left, right, top, bottom = 60, 330, 10, 160

// NewClocks lays out readings on both sides of a pause. The verdict may be nil.
func NewClocks(clock, rule string, pause Range, readings []Point, verdict *Verdict) Clocks {
	figure := Clocks{Clock: clock, Rule: rule, Verdict: verdict}
	readings = slices.SortedStableFunc(slices.Values(readings), func(a, b Point) int { return cmp.Compare(a.X, b.X) })
	figure.HostMS.include(pause.Low, pause.High)
	for _, reading := range readings {
		figure.HostMS.include(reading.X)
		figure.GuestMS.include(reading.Y)
	}
	figure.GuestMS.include(figure.HostMS.Low, figure.HostMS.High)
	if verdict != nil {
		// A range too narrow to see still gets a sliver.
		const minHeight = 2
		figure.GuestMS.include(verdict.Allowed.High)
		verdict.Top = figure.GuestMS.place(verdict.Allowed.High, bottom, top)
		verdict.Height = max(round(figure.GuestMS.place(verdict.Allowed.Low, bottom, top)-verdict.Top), minHeight)
	}
	place := func(host, guest float64) Point {
		return Point{figure.HostMS.place(host, left, right), figure.GuestMS.place(guest, bottom, top)}
	}
	figure.PauseLeft = place(pause.Low, 0).X
	figure.PauseWidth = max(round(place(pause.High, 0).X-figure.PauseLeft), 0)
	figure.HostFrom, figure.HostTo = place(figure.HostMS.Low, figure.HostMS.Low), place(figure.HostMS.High, figure.HostMS.High)
	middle := (pause.Low + pause.High) / 2
	for i, reading := range readings {
		figure.Points = append(figure.Points, place(reading.X, reading.Y))
		if i > 0 && readings[i-1].X <= middle && middle < reading.X {
			figure.Step = fmt.Sprintf("Across the pause the guest moved %s and the host %s.",
				text.Milliseconds(reading.Y-readings[i-1].Y), text.Milliseconds(reading.X-readings[i-1].X))
		}
	}
	return figure
}
