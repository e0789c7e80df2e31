package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/output"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/version"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/reports"
)

// Run is one run of the suite.
type Run struct {
	Suite    harness.Suite
	Selected []harness.Case
	Repeat   int
	Shard    string
	Output   *output.Folder
	// Policy decides which results junit.xml shows as excused.
	Policy reports.Policy
	// Progress receives a line for each case as it finishes.
	Progress io.Writer
	// Rerun returns the command that runs one case alone.
	Rerun func(caseID string) string

	report *reports.Report
}

// Begin returns the report, in which nothing has run yet. Target stands until the adapter describes itself.
func (r *Run) Begin(target reports.Target, guest reports.Guest) *reports.Report {
	r.report = &reports.Report{
		Schema: reports.Schema, Suite: version.String(), Started: time.Now().UTC(), Shard: r.Shard,
		Target: target, Guest: guest,
	}
	r.setPlatform(platform.Local())
	for _, requirement := range r.Suite.Requirements {
		r.report.Requirements = append(r.report.Requirements, reports.Requirement{ID: requirement.ID, Level: requirement.Level, Title: requirement.Title})
	}
	for _, c := range r.Suite.Cases {
		r.report.Cases = append(r.report.Cases, c.Result(reports.Skipped, "not selected"))
	}
	r.settleRest(reports.Skipped, "the run ended before this case")
	return r.report
}

// On settles the selected cases that are about another architecture than the VMM's. Its worker may not even have them.
func (r *Run) On(architecture string) {
	r.report.Host.Architecture = architecture
	for _, c := range r.Selected {
		if !c.AppliesOn(architecture) {
			*r.entry(c.ID) = c.Result(reports.NotApplicable, "the case is about "+arch.Title(c.Architecture))
		}
	}
}

func (r *Run) setPlatform(p platform.Platform) {
	r.report.Host, r.report.Bounds = p.Host, nil
	for _, bound := range r.Suite.Bounds {
		r.report.Bounds = append(r.report.Bounds, reports.Bound{
			Name: bound.Name, Meaning: bound.Meaning, ValueMS: bound.In(p).Seconds() * 1000,
		})
	}
}

func (r *Run) entry(caseID string) *reports.Case {
	return &r.report.Cases[slices.IndexFunc(r.report.Cases, func(c reports.Case) bool { return c.ID == caseID })]
}

// settleRest gives an outcome to the selected cases that have none.
func (r *Run) settleRest(outcome reports.Outcome, reason string) {
	for _, c := range r.Selected {
		if entry := r.entry(c.ID); entry.Outcome == reports.Skipped {
			*entry = c.Result(outcome, fmt.Sprintf("%.2000s", reason))
			if outcome == reports.Unavailable {
				entry.Lacks = reports.LacksHost
			}
		}
	}
}

// Unavailable finishes the report of a run on a host that cannot run the target.
func (r *Run) Unavailable(reason string) error {
	r.settleRest(reports.Unavailable, reason)
	return r.finish(true)
}

// unavailableError stops the workers of a target that cannot run.
type unavailableError struct{ error }

// Execute runs the cases, keeping report.json up to date, and then writes every format. It returns what
// ended the run early, if anything did.
func (r *Run) Execute(ctx context.Context, s *setup.Setup) error {
	cases := slices.DeleteFunc(slices.Clone(r.Selected), func(c harness.Case) bool { return !c.AppliesOn(s.Architecture()) })
	pool := &Pool{Setup: s, Ready: r.ready, Done: r.done}
	err := r.save()
	if err == nil {
		err = pool.Run(ctx, queueOf(cases, r.Repeat, s))
	}
	if unavailable, ok := errors.AsType[unavailableError](err); ok {
		return r.Unavailable(unavailable.Error())
	}
	if err != nil && ctx.Err() == nil {
		r.settleRest(reports.Error, err.Error())
	}
	if writeErr := r.finish(err == nil); err == nil {
		return writeErr
	}
	return err
}

func (r *Run) ready(hello worker.Hello) error {
	d := hello.Description
	known, warned := r.report.Target, r.report.Target.Warning()
	r.report.Target = reports.Target{
		Name: d.Name, Version: d.Version, Backend: d.Backend, Note: d.Note, UnknownCapabilities: d.UnknownCapabilities(),
		Binary: cmp.Or(d.Binary, known.Binary), Commit: known.Commit, Settings: known.Settings, Mode: known.Mode, UntestedDevices: d.UntestedDevices,
		RestoreVersion: d.OtherBuild, RestoreBinary: known.RestoreBinary,
	}
	// Each worker describes the target again.
	if warning := r.report.Target.Warning(); warning != warned && warning != "" {
		fmt.Fprintln(r.Progress, "warning:", warning)
	}
	for _, capability := range d.Capabilities {
		r.report.Target.Capabilities = append(r.report.Target.Capabilities, string(capability))
	}
	r.setPlatform(hello.Platform)
	if d.Unavailable != "" {
		return unavailableError{errors.New(d.Unavailable)}
	}
	return nil
}

func (r *Run) done(job worker.Job, result worker.Result) error {
	entry, latest := r.entry(job.Case), result.Case
	latest.ID, latest.Title, latest.Requirements, latest.Optional = entry.ID, entry.Title, entry.Requirements, entry.Optional
	if latest.ProvidedBy == "" {
		latest.ProvidedBy = reports.ByTarget
	}
	if latest.Outcome == reports.Pass && slices.Contains(latest.Requirements, harness.AcrossBuilds) && r.Shard == "" && len(r.Selected) < len(r.Suite.Cases) {
		latest.Unproven = append(latest.Unproven, reports.Unproven{Requirement: harness.AcrossBuilds, What: "that the cases which were not selected pass across the builds"})
	}
	latest.Evidence.Rerun = r.Rerun(job.Case)
	var logsErr error
	if latest.Worse(*entry) || latest.Troubled() || len(latest.Missed()) > 0 {
		latest.Evidence.Files, logsErr = r.Output.SaveLogs(job.LogFolder(), result.Logs)
	}
	*entry = entry.Repeated(latest)
	latest.Runs, latest.Passes, latest.FailedRuns = entry.Runs, entry.Passes, entry.FailedRuns
	// Saved before it is shown, so that a result which was seen is in the report however the run ends.
	saveErr := r.save()
	fmt.Fprintln(r.Progress, reports.CaseLine(latest))
	if latest.Troubled() || len(latest.Missed()) > 0 {
		fmt.Fprintln(r.Progress, reports.FailureDetail(latest, r.Output.Dir))
	}
	return cmp.Or(logsErr, saveErr)
}

func (r *Run) update() {
	r.report.DurationMS = time.Since(r.report.Started).Milliseconds()
	r.report.Judge()
}

func (r *Run) save() error {
	r.update()
	return r.Output.Explain(r.report.WriteJSON(r.Output.Dir))
}

func (r *Run) finish(ranToEnd bool) error {
	r.report.Complete = ranToEnd && len(r.Selected) == len(r.Suite.Cases)
	r.update()
	knownErr := r.report.FindKnownFaults()
	return cmp.Or(r.Output.Explain(r.report.WriteAll(r.Output.Dir, r.Policy)), knownErr)
}
