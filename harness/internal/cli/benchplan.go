package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/output"
	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/version"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/commands/bench"
)

// benchCall measures one part in a worker.
var benchCall = worker.Command[bench.Params, bench.Sheet]{Name: "bench", Run: bench.Run}

var benchLayout = output.Layout{Results: []string{bench.File}, Wrote: output.JSONWith("schema", "suite", "started", "targets")}

// benchPlan is a benchmark as its user asks for it.
type benchPlan struct {
	bench.Plan
	// Setup names its targets with commas.
	Setup setup.Options
	// Run is a pattern for the parts.
	Run, Out string
}

// Execute measures each target. One target's failure does not cost the others their figures. The results are
// nil if the benchmark did not reach its end.
func (p benchPlan) Execute(ctx context.Context) (*bench.Results, error) {
	parts, err := p.parts()
	if err != nil {
		return nil, err
	}
	choices, err := p.Setup.Target.Each()
	if err != nil {
		return nil, err
	}
	setups := make([]*setup.Setup, len(choices))
	for i := range choices {
		p.Setup.Target = choices[i]
		if setups[i], err = setup.Resolve(ctx, p.Setup); err != nil {
			return nil, err
		}
	}
	folder, err := output.Open(p.Out, benchLayout)
	if err != nil {
		return nil, err
	}
	defer folder.Close()

	results := &bench.Results{Schema: bench.Schema, Suite: version.String(), Started: time.Now().UTC()}
	targets := make([]*measurement, len(setups))
	for i, s := range setups {
		m := &measurement{Column: bench.Column{Target: reports.Target{Name: choices[i].Name}}, setup: s}
		m.note(allParts, s.PrepareAvailable(ctx))
		defer s.Close()
		defer m.stopWorker()
		targets[i] = m
	}
	for _, part := range parts {
		for round := range p.Rounds(part) {
			if round%10 == 0 {
				fmt.Fprintf(p.Setup.Progress, "Measuring %s, round %d of %d.\n", part, round+1, p.Rounds(part))
			}
			// The targets take turns, and another goes first in each round. So the host's drift hits them alike.
			for i := range targets {
				targets[(round+i)%len(targets)].take(ctx, bench.Params{Plan: p.Plan, Part: part})
				if ctx.Err() != nil {
					return nil, context.Cause(ctx)
				}
			}
		}
		results.Targets = columns(targets)
		if err := folder.WriteJSON(bench.File, results); err != nil {
			return nil, err
		}
	}
	var failures error
	for i, m := range targets {
		if m.failures != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", choices[i].Name, m.failures))
		}
	}
	if failures == nil && !slices.ContainsFunc(results.Targets, func(c bench.Column) bool { return len(c.Figures) > 0 }) {
		return results, exit.Unavailable.New("nothing could be measured here")
	}
	return results, failures
}

func (p benchPlan) parts() ([]string, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	matches, err := runner.Matcher("--run", p.Run)
	if err != nil {
		return nil, err
	}
	parts := slices.DeleteFunc(slices.Clone(bench.Parts), func(part string) bool { return !matches(part, nil) })
	if len(parts) == 0 {
		return nil, fmt.Errorf("--run %q matches no part; they are %s", p.Run, strings.Join(bench.Parts, ", "))
	}
	return parts, nil
}

func columns(targets []*measurement) []bench.Column {
	columns := make([]bench.Column, len(targets))
	for i, m := range targets {
		columns[i] = m.Column
		columns[i].Figures = m.samples.Figures()
		if i > 0 {
			columns[i].Ratio = bench.RestoreRatio(targets[0].samples, m.samples)
		}
	}
	return columns
}
