package harness

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
)

func note(t *T) { Equal(t.Risking(Note("Nothing.")), "a detail", 1, 2) }

func TestAFailedCheckHasItsOwnHarmOrItsRequirements(t *testing.T) {
	session := newSession(t)
	major, minor := Major("It runs wrongly."), Minor("Rarely.")
	session.Requirements = []Requirement{{ID: "R-1", Harm: major}, {ID: "R-2"}}
	for name, test := range map[string]struct {
		body func(*T)
		want Harm
	}{
		"the requirement's":          {miss, major},
		"its own":                    {func(t *T) { t.Weigh(minor); miss(t) }, minor},
		"About forgets a weight":     {func(t *T) { t.Weigh(minor); t.About("R-1"); miss(t) }, major},
		"a requirement without one":  {func(t *T) { t.Weigh(minor); t.For("R-2").Failf("no") }, unweighed},
		"a severity that is unknown": {func(t *T) { t.Weigh(Harm{Severity: "low"}); miss(t) }, major},
		"a step that must work":      {func(t *T) { t.Weigh(Note("Nothing.")); t.Failf("no") }, major},
	} {
		check := runCase(t, session, test.body).Missed()[0]
		assert.Equal(t, test.want, Harm{check.Severity, check.Harm}, name)
	}
}

func TestNotesAndUnprovenPartsAreNeitherFailuresNorProof(t *testing.T) {
	session := newSession(t)
	for name, test := range map[string]struct {
		body                  func(*T)
		ofCase, ofRequirement reports.Outcome
		severity              reports.Severity
	}{
		"a note":                     {func(t *T) { note(t); pass(t) }, reports.Pass, reports.Pass, reports.Note},
		"a note in a set-up":         {func(t *T) { Shared(t, "it", func(string) int { note(t); return 1 }); pass(t) }, reports.Pass, reports.Pass, reports.Note},
		"a note and a failure":       {func(t *T) { note(t); miss(t) }, reports.Fail, reports.Fail, reports.Critical},
		"a note, then an error":      {func(t *T) { note(t); t.Must(false) }, reports.Error, reports.Error, reports.Note},
		"only a note":                {note, reports.Pass, reports.NotShown, reports.Note},
		"only an unproven part":      {func(t *T) { t.Unprovenf("all of it") }, reports.NotShown, reports.NotShown, ""},
		"a device that is not there": {func(t *T) { t.NotApplicablef("no disk") }, reports.NotApplicable, reports.NotApplicable, ""},
	} {
		report := reports.Report{Cases: []reports.Case{runCase(t, session, test.body)}, Requirements: []reports.Requirement{{ID: "R-1"}}}
		report.Judge()
		c, q := report.Cases[0], report.Requirements[0]
		assert.Equal(t, []any{test.ofCase, test.ofRequirement, test.severity}, []any{c.Outcome, q.Outcome, q.Severity}, name)
	}
}

func TestACaseOfAnUnclaimedDeviceOrModeDoesNotApply(t *testing.T) {
	session := newSession(t)
	for _, need := range []adapter.Capability{"device:disk", adapter.DiffSnapshots} {
		result, _ := session.Run(t.Context(), Case{Needs: []adapter.Capability{adapter.Entropy, need}, Run: miss})
		assert.Equal(t, reports.NotApplicable, result.Outcome, need)
	}
}
