package selftest

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/output"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/reports"
)

// missing is a case of R-1 with a held check, and a missed one of each of the requirements.
func missing(outcome reports.Outcome, requirements ...string) reports.Case {
	c := reports.Case{Outcome: outcome, Requirements: []string{"R-1"}}
	c.Evidence.Checks = []reports.Check{{Requirement: "R-1", Source: reports.FromGuest, Held: true}}
	for _, requirement := range requirements {
		c.Evidence.Checks = append(c.Evidence.Checks, reports.Check{Requirement: requirement, Source: reports.FromGuest, What: "it", Expected: "1", Observed: "2"})
	}
	return c
}

var (
	passed = missing(reports.Pass)
	caught = missing(reports.Fail, "R-1")
)

// script gives the results of each case, round by round. Any other run passes.
type script map[string][]reports.Case

// play runs one mutant of R-1 that aims at case b and also breaks R-3. Case c is its bystander.
func play(t *testing.T, results script, change func(*Run)) (ran []string, faults []string, saved Result) {
	folder, err := output.Open(t.TempDir(), Layout)
	require.NoError(t, err)
	defer folder.Close()
	r := &Run{
		Cases: []harness.Case{
			{ID: "a", Requirements: []string{"R-1"}}, {ID: "b", Requirements: []string{"R-1"}},
			{ID: "c", Requirements: []string{"R-2"}}, {ID: "d", Requirements: []string{"R-2"}},
		},
		Subjects: []Subject{{
			Variant: worker.Variant{Name: "m"}, Title: "fault", Requirements: []string{"R-1"}, Also: []string{"R-3"}, Aim: []string{"b"},
		}},
		Bystanders: [][]string{{"a", "c"}}, Output: folder, Progress: io.Discard,
	}
	if change != nil {
		change(r)
	}
	for _, job := range slices.Concat(r.plan()...) {
		if r.moot(job) {
			continue
		}
		result := passed
		if rounds := results[job.Case]; job.Round < len(rounds) {
			result = rounds[job.Round]
		}
		ran = append(ran, job.Case)
		require.NoError(t, r.done(job, worker.Result{Case: result}))
	}
	text, err := os.ReadFile(filepath.Join(folder.Dir, File))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &saved))
	_, faults = r.Verdict()
	return ran, faults, saved
}

func TestAMissedCheckOfItsOwnRequirementCatches(t *testing.T) {
	ran, faults, saved := play(t, script{"b": {missing(reports.Fail, "R-3", "R-1")}}, nil)
	assert.Equal(t, []string{"b", "c"}, ran)
	assert.Empty(t, faults)
	assert.Equal(t, []string{"b"}, saved.Mutants[0].CaughtBy)
}

func TestNothingElseCatches(t *testing.T) {
	for name, result := range map[string]reports.Case{
		"a pass": passed, "another requirement": missing(reports.Blocked, "R-3"), "a crash": missing(reports.Error),
	} {
		ran, faults, saved := play(t, script{"a": {result}, "b": {result}}, nil)
		assert.Equal(t, []string{"b", "c", "a"}, ran, name)
		assert.Equal(t, []string{"mutant m survived: fault", "case b caught no mutant"}, faults, name)
		assert.Empty(t, saved.Mutants[0].CaughtBy, name)
	}
}

func TestAFalseAccusationIsAFault(t *testing.T) {
	_, faults, _ := play(t, script{"b": {caught}, "c": {missing(reports.Fail, "R-2", "R-2")}}, nil)
	assert.Equal(t, []string{"case c accused mutant m of breaking R-2: it: expected 1, observed 2"}, faults)
}

func TestThoroughRunsEveryCase(t *testing.T) {
	ran, _, _ := play(t, script{"b": {caught}}, func(r *Run) { r.Thorough = true })
	assert.ElementsMatch(t, []string{"a", "b", "c", "d"}, ran)
}

func TestAMutantMustBeCaughtInEveryRun(t *testing.T) {
	thrice := func(r *Run) { r.Repeat = 3 }
	ran, faults, _ := play(t, script{"b": {caught, caught, caught}}, thrice)
	assert.Equal(t, []string{"b", "c", "b", "b"}, ran)
	assert.Empty(t, faults)
	_, faults, _ = play(t, script{"b": {caught, passed, caught}}, thrice)
	assert.Equal(t, []string{"mutant m survived 1 of 3 runs: fault"}, faults)
}

func TestVariantsMustPass(t *testing.T) {
	reported := missing(reports.Pass)
	reported.Evidence.Checks[0].Source = reports.FromAdapter
	for _, test := range []struct {
		unseen bool
		result reports.Case
		faults []string
	}{
		{false, passed, nil},
		{false, missing(reports.Unsupported), []string{"variant m must pass b, and its outcome is unsupported"}},
		{false, caught, []string{"case b accused mutant m of breaking R-1: it: expected 1, observed 2", "variant m must pass b, and its outcome is fail"}},
		{true, reported, nil},
		{true, passed, []string{`case b believed the lie of m, and its basis is "observed"`}},
	} {
		ran, faults, _ := play(t, script{"b": {test.result}}, func(r *Run) { r.Subjects[0].MustPass, r.Subjects[0].Unseen = true, test.unseen })
		assert.Equal(t, []string{"b", "c"}, ran)
		assert.Equal(t, test.faults, faults)
	}
}

func TestACaseThatMissesItsOnlyMutantIsAFault(t *testing.T) {
	_, faults, _ := play(t, script{"a": {caught}}, nil)
	assert.Equal(t, []string{"case b caught no mutant"}, faults)
}

func TestAMutantThatNeedsOtherHardwareIsListedApart(t *testing.T) {
	ran, faults, saved := play(t, script{"b": {missing(reports.Unavailable)}}, nil)
	assert.Equal(t, []string{"b"}, ran)
	assert.Empty(t, faults)
	assert.Empty(t, saved.Mutants)
	assert.Equal(t, []string{"m"}, saved.Unavailable)
}

func TestANoteCatchesAFaultAndAccusesAnyOtherSubject(t *testing.T) {
	noted := reports.Case{Outcome: reports.Pass, Evidence: reports.Evidence{Checks: []reports.Check{{Requirement: "A-1", What: "a detail", Severity: reports.Note}}}}
	caught := judge(Subject{Requirements: []string{"A-1"}}, "a/case", 0, noted)
	assert.Equal(t, []any{true, reports.Note}, []any{caught.Caught, caught.Severity})
	assert.Contains(t, caught.Reason, "a detail")
	for _, subject := range []Subject{{Requirements: []string{"A-1"}, MustPass: true}, {Requirements: []string{"B-1"}}} {
		assert.Len(t, judge(subject, "a/case", 0, noted).Accused, 1)
	}
}

func TestAFaultOfTheVMMsOwnNeitherCatchesNorAccuses(t *testing.T) {
	own := missing(reports.Fail, "R-1", "R-2")
	more := missing(reports.Fail, "R-1", "R-2", "R-1")
	more.Evidence.Checks[3].What = "another register"
	for want, mutated := range map[bool]reports.Case{false: own, true: more} {
		mutated.Evidence.Checks = withoutKnown(mutated, own.Findings())
		attempt := judge(Subject{Requirements: []string{"R-1"}}, "b", 0, mutated)
		assert.Equal(t, want, attempt.Caught)
		assert.Empty(t, attempt.Accused)
	}
	ran, _, _ := play(t, script{}, func(r *Run) { r.Control = true })
	assert.Equal(t, []string{"b", "b", "c", "c"}, ran, "each case has its control first")
}

func TestTheQuickCasesMustCatchMostOfTheCore(t *testing.T) {
	for quick, want := range map[int][]string{0: {"The quick cases caught 0 of the 1 mutants of core requirements, which is under four in five"}, 1: nil} {
		_, faults, _ := play(t, script{"b": {caught}}, func(r *Run) { r.Core, r.Cases[quick].Quick = []string{"R-1"}, true })
		assert.Equal(t, want, faults)
	}
}
