package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/commands/bench"
)

// allParts is the gap of a target that cannot start.
const allParts = "all"

// measurement is one target's column. What this host or target cannot do is a gap in it, and no failure.
type measurement struct {
	bench.Column
	setup *setup.Setup
	// client is nil until the first part, and after one that broke.
	client   *worker.Client
	samples  bench.Sheet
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

// take measures a part, or one round of it, unless that has already failed.
func (m *measurement) take(ctx context.Context, params bench.Params) {
	if slices.ContainsFunc(m.Gaps, func(gap bench.Gap) bool { return gap.Part == allParts || gap.Part == params.Part }) {
		return
	}
	if m.client == nil {
		client, hello, err := m.setup.AttachAvailable(ctx)
		if m.note(allParts, err); err != nil {
			return
		}
		d := hello.Description
		m.client, m.Guest, m.Host = client, m.setup.GuestInfo, hello.Platform.Host
		m.Target = reports.Target{Name: d.Name, Version: d.Version, Backend: d.Backend, Note: d.Note}
	}
	defer m.setup.Busy("measuring " + params.Part + " on " + m.setup.Target.Report.Name)()
	samples, err := benchCall.Call(ctx, m.client, params, nil)
	m.samples = append(m.samples, samples...)
	m.note(params.Part, err)
	// A part that broke may have taken the worker with it, so the rest get a new one.
	if exit.Of(err) == exit.Broken {
		m.stopWorker()
	}
}

func (m *measurement) stopWorker() {
	if m.client != nil {
		m.client.Stop()
		m.client = nil
	}
}
