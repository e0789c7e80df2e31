package runner

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/output"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/targets"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/reports"
)

// TestMain makes the test binary its own worker and adapter.
func TestMain(m *testing.M) {
	switch append(os.Args, "")[1] {
	case worker.Role:
		_ = worker.Serve(worker.Services{Cases: testSuite().Cases}, nil)
	case "adapter":
		_ = adapter.Serve(stubTarget{}, adapter.Stdio())
	default:
		os.Exit(m.Run())
	}
}

type stubTarget struct{ adapter.Target }

func (stubTarget) Pause(context.Context, adapter.Request) error { return nil }

func (stubTarget) Describe(context.Context) (adapter.Description, error) {
	return adapter.Description{
		Protocol: adapter.Protocol, Name: "stub", Version: "1", Backend: "none", Transport: adapter.Vsock, MaxVPs: 1,
		GenerationDevice: "none", ClockPolicies: []adapter.ClockPolicy{{Name: "frozen"}}, Capabilities: []adapter.Capability{"generation_id"},
	}, nil
}

func testSuite() harness.Suite {
	pass := func(t *harness.T) {
		t.Try(t.Target.Pause(t.Context(), adapter.Request{}))
		harness.Equal(t, "one", 1, 1)
	}
	runs, builds, turns := 0, 0, 0
	suite := harness.Suite{Requirements: []harness.Requirement{{ID: "T-1", Level: reports.Core}, {ID: "U-1", Level: reports.Core}}}
	for _, c := range []harness.Case{
		{ID: "t/first", Run: pass},
		{ID: "t/kills-adapter", Run: func(t *harness.T) { t.Try(syscall.Kill(t.TargetPID, syscall.SIGKILL)); pass(t) }},
		{ID: "t/second", Run: pass},
		{ID: "t/kills-worker", Run: func(*harness.T) { os.Exit(9) }},
		{ID: "t/third", Run: pass},
		{ID: "t/flaky", Run: func(t *harness.T) { runs++; t.Check("the run", runs != 2, "not 2", runs) }},
		{ID: "t/in-turn", Run: func(t *harness.T) {
			turns++
			t.Check("the first turn", turns != 1, "not 1", turns)
			t.For("U-1").Check("the second turn", turns != 2, "not 2", turns)
		}},
		{ID: "t/unsupported", Needs: []adapter.Capability{adapter.Entropy}},
		{ID: "t/own-template", Run: func(t *harness.T) {
			next := builds + 1
			harness.Equal(t, "the template", next, harness.Shared(t, "", func(string) int { builds++; return builds }))
		}},
		{ID: "t/waits", Run: func(t *harness.T) { <-t.Context().Done(); pass(t) }},
	} {
		c.Requirements = []string{"T-1"}
		suite.Cases = append(suite.Cases, c)
	}
	return suite
}

// onPass is called when a passed case is shown.
type onPass func()

func (f onPass) Write(p []byte) (int, error) {
	if strings.HasPrefix(string(p), "PASS") {
		f()
	}
	return len(p), nil
}

// execute returns the report as it is on disk, with its cases by ID.
func execute(ctx context.Context, t *testing.T, run *Run, pattern string, workers int) (*reports.Report, map[string]reports.Case, error) {
	var err error
	run.Suite, run.Repeat, run.Rerun = testSuite(), max(run.Repeat, 1), func(id string) string { return "rerun " + id }
	if run.Progress == nil {
		run.Progress = io.Discard
	}
	run.Selected, err = Selection{Run: pattern}.Of(run.Suite.Cases)
	require.NoError(t, err)
	run.Output, err = output.Open(t.TempDir(), reportLayout)
	require.NoError(t, err)
	defer run.Output.Close()
	run.Begin(reports.Target{Name: "unknown", Version: "unknown", Backend: "unknown"}, reports.Guest{})
	runErr := run.Execute(ctx, &setup.Setup{
		Target: &targets.Target{Adapter: []string{worker.Self, "adapter"}}, Place: worker.Place{Scratch: t.TempDir()}, Workers: workers,
	})

	report, err := reports.Read(filepath.Join(run.Output.Dir, "report.json"))
	require.NoError(t, err)
	cases := map[string]reports.Case{}
	for _, c := range report.Cases {
		cases[c.ID] = c
	}
	require.Len(t, cases, len(run.Suite.Cases), "a report lists every case")
	return report, cases, runErr
}

func TestACrashCostsOneCase(t *testing.T) {
	for _, workers := range []int{1, 2} {
		report, cases, err := execute(t.Context(), t, &Run{}, "first|second|third|kills", workers)
		require.NoError(t, err)
		for _, id := range []string{"t/first", "t/second", "t/third"} {
			assert.Equal(t, reports.Pass, cases[id].Outcome, id)
		}
		for id, reason := range map[string]string{"t/kills-adapter": "signal: killed", "t/kills-worker": "exit status 9"} {
			assert.Equal(t, reports.Error, cases[id].Outcome, id)
			assert.Contains(t, cases[id].Reason, reason)
			assert.Equal(t, "rerun "+id, cases[id].Evidence.Rerun)
		}
		assert.Equal(t, reports.Skipped, cases["t/flaky"].Outcome)
		assert.Equal(t, "stub", report.Target.Name)
		assert.False(t, report.Complete, "the run was filtered")
	}
}

func TestRepeatKeepsTheWorstRun(t *testing.T) {
	_, cases, err := execute(t.Context(), t, &Run{Repeat: 3}, "flaky|unsupported|own-template", 1)
	require.NoError(t, err)
	tally := func(id string) []any { return []any{cases[id].Outcome, cases[id].Runs, cases[id].Passes} }
	assert.Equal(t, []any{reports.Fail, 3, 2}, tally("t/flaky"))
	assert.Contains(t, cases["t/flaky"].Reason, "observed 2")
	assert.Equal(t, []any{reports.Unsupported, 0, 0}, tally("t/unsupported"))
	assert.Equal(t, []any{reports.Pass, 3, 3}, tally("t/own-template"))
}

func TestRepeatKeepsTheMissedChecksOfEveryRun(t *testing.T) {
	report, cases, err := execute(t.Context(), t, &Run{Repeat: 3}, "in-turn", 1)
	require.NoError(t, err)
	assert.Equal(t, 1, cases["t/in-turn"].Passes)
	for _, requirement := range report.Requirements {
		assert.Equal(t, reports.Fail, requirement.Outcome, requirement.ID)
	}
}

func TestAnUnknownCapabilityIsRecordedAndWarnedOfOnce(t *testing.T) {
	var progress strings.Builder
	report, _, err := execute(t.Context(), t, &Run{Progress: &progress}, "first|kills-worker|third", 2)
	require.NoError(t, err)
	assert.Equal(t, []string{"generation_id"}, report.Target.UnknownCapabilities)
	assert.Equal(t, 1, strings.Count(progress.String(), "warning: the adapter claims"), progress.String())
}

func TestAnInterruptedRunKeepsWhatFinished(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	report, cases, err := execute(ctx, t, &Run{Progress: onPass(cancel)}, "first|waits", 1)
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, reports.Pass, cases["t/first"].Outcome)
	assert.Equal(t, reports.Skipped, cases["t/waits"].Outcome)
	assert.False(t, report.Complete)
}

func TestAResultIsOnDiskBeforeItIsShown(t *testing.T) {
	run, shown := &Run{}, false
	run.Progress = onPass(func() {
		shown = true
		report, err := reports.Read(filepath.Join(run.Output.Dir, "report.json"))
		if assert.NoError(t, err) {
			assert.True(t, slices.ContainsFunc(report.Cases, func(c reports.Case) bool { return c.Outcome == reports.Pass }))
		}
	})
	_, _, err := execute(t.Context(), t, run, "first", 1)
	require.NoError(t, err)
	assert.True(t, shown)
}
