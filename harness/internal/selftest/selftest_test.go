package selftest

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/output"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/reports"
)

func ended(outcome reports.Outcome, held ...bool) reports.Case {
	c := reports.Case{Outcome: outcome}
	for _, h := range held {
		c.Evidence.Checks = append(c.Evidence.Checks, reports.Check{Held: h})
	}
	return c
}

// play runs one mutant of R-1, aimed at case b, with scripted results.
func play(t *testing.T, results map[string]reports.Case) (ran []string, faults []string, saved Result) {
	folder, err := output.Open(t.TempDir(), Layout)
	require.NoError(t, err)
	defer folder.Close()
	r := &Run{
		Cases: []harness.Case{
			{ID: "a", Requirements: []string{"R-1"}}, {ID: "b", Requirements: []string{"R-1"}}, {ID: "c", Requirements: []string{"R-2"}},
		},
		Subjects: []Subject{{Variant: worker.Variant{Name: "m"}, Title: "fault", Requirements: []string{"R-1"}, Aim: []string{"b"}}},
		Output:   output, Progress: io.Discard,
	}
	for _, job := range r.plan()[0] {
		if !r.moot(job) {
			ran = append(ran, job.Case)
			require.NoError(t, r.done(job, worker.Result{Case: results[job.Case]}))
		}
	}
	text, err := os.ReadFile(filepath.Join(output.Dir, File))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &saved))
	_, faults = r.Verdict()
	return ran, faults, saved
}

func TestAFailedAssertionCatches(t *testing.T) {
	ran, faults, saved := play(t, map[string]reports.Case{"b": ended(reports.Fail, true, false)})
	assert.Equal(t, []string{"b"}, ran)
	assert.Empty(t, faults)
	assert.Equal(t, []string{"b"}, saved.Mutants[0].CaughtBy)
}

func TestNothingElseCatches(t *testing.T) {
	for name, result := range map[string]reports.Case{
		"a pass": ended(reports.Pass, true), "a failed set-up": ended(reports.Fail, true), "a crash": ended(reports.Error, false),
	} {
		ran, faults, saved := play(t, map[string]reports.Case{"a": result, "b": result})
		assert.Equal(t, []string{"b", "a"}, ran, name)
		assert.Equal(t, []string{"mutant m survived: fault", "case b caught no mutant"}, faults, name)
		assert.Empty(t, saved.Mutants[0].CaughtBy, name)
	}
}

func TestACaseThatMissesItsOnlyMutantIsAFault(t *testing.T) {
	_, faults, _ := play(t, map[string]reports.Case{"a": ended(reports.Fail, false), "b": ended(reports.Pass, true)})
	assert.Equal(t, []string{"case b caught no mutant"}, faults)
}

func TestAMutantThatNeedsOtherHardwareIsListedApart(t *testing.T) {
	ran, faults, saved := play(t, map[string]reports.Case{"b": ended(reports.Unavailable)})
	assert.Equal(t, []string{"b"}, ran)
	assert.Empty(t, faults)
	assert.Empty(t, saved.Mutants)
	assert.Equal(t, []string{"m"}, saved.Unavailable)
}
