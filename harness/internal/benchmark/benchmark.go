// Package benchmark measures several targets, one after another, into one file.
package benchmark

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
	"github.com/clonecheck/clonecheck/harness/internal/site"
	"github.com/clonecheck/clonecheck/harness/internal/version"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/commands/bench"
)

// Call measures one part in a worker.
var Call = worker.Command[bench.Params, []bench.Figure]{Name: "bench", Run: bench.Run}

var layout = output.Layout{Results: []string{bench.File}, Wrote: output.JSONWith("schema", "suite", "started", "targets")}

// Plan is a benchmark as its user asks for it.
type Plan struct {
	bench.Plan
	// Site names its targets with commas.
	Site site.Options
	// Run is a pattern for the parts.
	Run, Out string
}

// Execute measures each target. One target's failure does not cost the others their figures. The results are
// nil if the benchmark did not reach its end.
func (p Plan) Execute(ctx context.Context) (*bench.Results, error) {
	parts, err := p.parts()
	if err != nil {
		return nil, err
	}
	choices, err := p.Site.Target.Each()
	if err != nil {
		return nil, err
	}
	sites := make([]*site.Site, len(choices))
	for i := range choices {
		p.Site.Target = choices[i]
		if sites[i], err = site.Resolve(ctx, p.Site); err != nil {
			return nil, err
		}
	}
	folder, err := output.Open(p.Out, layout)
	if err != nil {
		return nil, err
	}
	defer folder.Close()

	results := &bench.Results{Schema: bench.Schema, Suite: version.String(), Started: time.Now().UTC()}
	var failures error
	for i, s := range sites {
		m := measurement{Column: bench.Column{Target: reports.Target{Name: choices[i].Name}}}
		m.note("all", m.take(ctx, s, p.Plan, parts))
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if m.failures != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", choices[i].Name, m.failures))
		}
		results.Targets = append(results.Targets, m.Column)
		if err := folder.WriteJSON(bench.File, results); err != nil {
			return nil, err
		}
	}
	if failures == nil && !slices.ContainsFunc(results.Targets, func(c bench.Column) bool { return len(c.Figures) > 0 }) {
		return results, exit.Unavailable.New("nothing could be measured here")
	}
	return results, failures
}

func (p Plan) parts() ([]string, error) {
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

// measurement is one target's column. What this host or target cannot do is a gap in it, and no failure.
type measurement struct {
	bench.Column
	failures error
}

func (m *measurement) note(part string, err error) {
	if err == nil {
		return
	}
	m.Gaps = append(m.Gaps, bench.Gap{Part: part, Reason: err.Error()})
	if exit.Of(err) != exit.Unavailable {
		m.failures = errors.Join(m.failures, err)
	}
}

func (m *measurement) take(ctx context.Context, s *site.Site, plan bench.Plan, parts []string) error {
	if err := s.PrepareAvailable(ctx); err != nil {
		return err
	}
	defer s.Close()
	m.Guest = s.GuestInfo
	for len(parts) > 0 {
		client, hello, err := s.AttachAvailable(ctx)
		if err != nil {
			return err
		}
		d := hello.Description
		m.Target, m.Host = reports.Target{Name: d.Name, Version: d.Version, Backend: d.Backend, Note: d.Note}, hello.Host
		// A part that broke may have taken the worker with it, so the rest get a new one.
		for ; len(parts) > 0 && exit.Of(err) != exit.Broken; parts = parts[1:] {
			var figures []bench.Figure
			figures, err = Call.Call(ctx, client, bench.Params{Plan: plan, Part: parts[0]}, nil)
			m.Figures = append(m.Figures, figures...)
			m.note(parts[0], err)
		}
		client.Stop()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}
