package harness

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
)

func TestOnlyTheRequirementOfAMissedCheckIsBlamed(t *testing.T) {
	session := newSession(t)
	for _, test := range []struct {
		name      string
		body      func(*T)
		outcome   reports.Outcome
		blockedBy string
		// verdicts are those of, which the case lists, and of R-3.
		verdicts []reports.Outcome
	}{
		{"a check that names none", miss, reports.Error, "", []reports.Outcome{reports.Error, reports.Error, reports.Uncovered}},
		{
			"a miss of one", func(t *T) { t.About("R-1"); pass(t); t.About("R-2"); miss(t) },
			reports.Fail, "", []reports.Outcome{reports.Pass, reports.Fail, reports.Uncovered},
		},
		{
			"a miss of one that ends the case", func(t *T) { t.About("R-1"); pass(t); t.For("R-2").Failf("no") },
			reports.Fail, "R-2", []reports.Outcome{reports.Blocked, reports.Fail, reports.Uncovered},
		},
		{
			"a miss of another that ends the case", func(t *T) { t.About("R-1"); pass(t); t.For("R-3").Failf("no") },
			reports.Blocked, "R-3", []reports.Outcome{reports.Blocked, reports.Blocked, reports.Fail},
		},
		{
			"an unproven part", func(t *T) { t.About("R-1"); pass(t); t.Unprovenf("some"); t.About("R-2"); pass(t) },
			reports.Pass, "", []reports.Outcome{reports.Partial, reports.Pass, reports.Uncovered},
		},
	} {
		result, _ := session.Run(t.Context(), Case{Requirements: []string{"R-1", "R-2"}, Run: test.body})
		assert.Equal(t, test.outcome, result.Outcome, test.name)
		assert.Equal(t, test.blockedBy, result.BlockedBy, test.name)
		report := reports.Report{Cases: []reports.Case{result}, Requirements: []reports.Requirement{{ID: "R-1"}, {ID: "R-2"}, {ID: "R-3"}}}
		report.Judge()
		for i, requirement := range report.Requirements {
			assert.Equal(t, test.verdicts[i], requirement.Outcome, "%s: %s", test.name, requirement.ID)
		}
	}
}

func TestChecksSayWhoSawThem(t *testing.T) {
	result, _ := newSession(t).Run(t.Context(), Case{Requirements: []string{"R-1"}, Needs: []adapter.Capability{adapter.MaskHost}, Run: func(t *T) {
		Equal(t.FromHost(), "a", 1, 1)
		Equal(t.FromAdapter().For("R-2"), "b", 1, 1)
		Equal(t, "c", 1, 1)
	}})
	var seen []string
	for _, check := range result.Evidence.Checks {
		seen = append(seen, check.Requirement+" "+string(check.Source))
	}
	assert.Equal(t, []string{"R-1 host", "R-2 adapter", "R-1 guest"}, seen)
	assert.True(t, result.OnTrust, "the adapter masks the host unseen")
}

func TestAMissAfterTheCasesTimeIsAnError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result, _ := newSession(t).Run(ctx, Case{Requirements: []string{"R-1"}, Run: func(t *T) { cancel(); miss(t) }})
	assert.Equal(t, reports.Error, result.Outcome)
	assert.Empty(t, result.Evidence.Checks)
}

func TestACaseThatDidNotRunSaysWhatWasLacking(t *testing.T) {
	session := newSession(t)
	for want, c := range map[reports.Lack]Case{
		reports.LacksFeature: {Needs: []adapter.Capability{adapter.FailCalls, adapter.Entropy}},
		reports.LacksControl: {Needs: []adapter.Capability{adapter.Repair, adapter.InjectEntropy}},
		reports.LacksHost:    {Run: func(t *T) { t.Unavailablef("no room") }},
	} {
		result, _ := session.Run(t.Context(), c)
		assert.Equal(t, want, result.Lacks)
	}
}

func TestTheWorkOfACommandNeedsNoCheckAndNamesNoRequirement(t *testing.T) {
	session := newSession(t)
	result, _ := session.Do(t.Context(), nil, func(*T) {})
	assert.Equal(t, reports.Pass, result.Outcome)

	result, _ = session.Do(t.Context(), nil, func(t *T) { pass(t); t.For("R-1").Failf("the restore failed") })
	assert.Equal(t, []any{reports.Fail, "the restore failed", ""}, []any{result.Outcome, result.Reason, result.BlockedBy})
	assert.Empty(t, result.Evidence.Checks[1].Requirement)
}

func TestOnlyARepeatedFailureOfASetUpDecidesLaterCases(t *testing.T) {
	session := newSession(t)
	builds := 0
	use := func(key string, setUp func(*T)) reports.Case {
		return runCase(t, session, func(t *T) {
			Equal(t, "the value", key, Shared(t, key, func(string) string { builds++; setUp(t); return key }))
		})
	}
	blocked := func(t *T) { t.For("R-2").Failf("no snapshot") }
	broken := func(t *T) { t.Brokenf("no boot") }
	crashes := func(t *T) { crash(t); t.Brokenf("gone") }
	for _, test := range []struct {
		key     string
		earlier []func(*T)
		outcome reports.Outcome
		reason  string
		builds  int
	}{
		{"works", []func(*T){pass}, reports.Pass, "", 1},
		{"fails once", []func(*T){blocked}, reports.Pass, "", 2},
		{"misses a check and goes on", []func(*T){miss}, reports.Pass, "", 2},
		{"fails in two ways", []func(*T){blocked, broken}, reports.Pass, "", 3},
		{"crashes twice", []func(*T){crashes, crashes}, reports.Pass, "", 3},
		{"breaks twice", []func(*T){broken, broken}, reports.Error, "no boot (in the set-up of two earlier cases)", 2},
		{"fails twice", []func(*T){blocked, blocked}, reports.Blocked, "no snapshot (in the set-up of two earlier cases)", 2},
	} {
		builds = 0
		for _, setUp := range test.earlier {
			use(test.key, setUp)
		}
		last := use(test.key, pass)
		assert.Equal(t, []any{test.outcome, test.reason, test.builds}, []any{last.Outcome, last.Reason, builds}, test.key)
	}
	require.NoError(t, session.ForgetShared())
	assert.Equal(t, reports.Pass, use("fails twice", pass).Outcome)

	use("per adapter", blocked)
	use("per adapter", blocked)
	session.Adapter = append(session.Adapter, "")
	assert.Equal(t, reports.Pass, use("per adapter", pass).Outcome)
}

func TestAKVMWithoutHardwareBehindItIsNamed(t *testing.T) {
	kvm, mine := adapter.Description{Backend: "kvm"}, adapter.Description{Backend: "mine"}
	assert.Contains(t, unusableKVM(kvm, nil, false), "--lab always")
	assert.Contains(t, unusableKVM(mine, []string{"/dev/null", "/dev/kvm"}, false), "neither VMX nor SVM")
	assert.Empty(t, unusableKVM(mine, []string{"/dev/null"}, false))
	assert.Empty(t, unusableKVM(kvm, nil, true))
}
