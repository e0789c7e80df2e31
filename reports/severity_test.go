package reports

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports/internal/junit"
)

const currentFixture = "testdata/schema-3.json"

func TestARequirementHasTheSeverityOfItsWorstMissedCheck(t *testing.T) {
	for cases, want := range map[string]string{
		"fail A -A=minor -A=note; fail A -A=critical": "A fail (critical) observed",
		"pass A +A -A=note":                           "A pass (with notes) observed",
		"pass A +A; pass B +B -A=note":                "A pass (with notes) observed; B pass observed",
		"pass A +A; pass A -A=note":                   "A pass (with notes) observed",
		"pass A -A=note":                              "A not shown (with notes)",
		"pass A ?A -A=note; skipped A":                "A not shown (with notes)",
		"pass AB +A ?B; unsupported B control":        "A pass observed; B not shown (lacks test control)",
		"not_shown A ?A; pass A +A":                   "A partial observed",
		"not_applicable A":                            "A not applicable",
		"not_applicable A; pass A +A":                 "A pass observed",
		"not_applicable A; unsupported A feature":     "A unsupported (lacks feature)",
	} {
		r := sketch(cases)
		r.Judge()
		assert.Equal(t, want, verdicts(r), cases)
	}
}

func TestFailOn(t *testing.T) {
	for _, test := range []struct {
		cases  string
		policy Policy
		code   int
		reason string
	}{
		{"pass A +A -A=note", Policy{Require: []string{"A-1"}}, 0, ""},
		{"pass A +A -A=note", Policy{FailOn: Note}, 1, "c/0 has a note on A-1 (A)"},
		{"pass A +A -A=note", Policy{FailOn: Note, KnownFailing: []string{"c/0 A-1: A"}}, 0, ""},
		{"fail A -A=minor", Policy{}, 1, "c/0 failed A-1, minor (A)"},
		{"fail A -A=minor", Policy{FailOn: "nonsense"}, 1, "minor"},
		{"fail A -A=minor", Policy{FailOn: Major}, 0, ""},
		{"fail A -A=minor -A=major", Policy{FailOn: Major}, 1, "major"},
		{"fail A -A=major", Policy{FailOn: Critical}, 0, ""},
		{"fail A -A", Policy{FailOn: Critical}, 1, "c/0 failed A-1"},
		{"fail A -A=minor", Policy{FailOn: Major, RequireCases: []string{"A-1"}}, 1, "A-1 is required, but its outcome is fail (minor)"},
		{"fail A -A=minor", Policy{FailOn: Major, KnownFailing: []string{"c/0 A-1: A"}}, 0, ""},
		{"blocked A -L=minor by:L", Policy{FailOn: Critical}, 1, "is blocked by L-1, minor (L), which cut it short and may hide worse"},
		{"fail A -A=minor by:A", Policy{FailOn: Critical}, 1, "may hide worse"},
		{"blocked A -L=minor -xL=note by:L", Policy{FailOn: Critical, KnownFailing: []string{"L-1: L"}}, 0, ""},
		{"pass B +B; unsupported A feature", Policy{FailOn: Critical}, 1, "needs a feature of A-1"},
		{"pass B +B; not_applicable A", Policy{Require: []string{"A-1"}}, 0, ""},
		{"not_applicable A", Policy{}, 3, "c/0 is not applicable"},
		{"not_shown A ?A", Policy{}, 3, "no selected case showed anything"},
		{"pass B +B; not_shown A ?A", Policy{RequireCases: []string{"A-1"}}, 1, "A-1 is required, but its outcome is not shown"},
		{"pass A +A; not_shown A ?A", Policy{RequireCases: []string{"A-1"}}, 0, ""},
		{"pass A +A; not_shown A ?A", Policy{Require: []string{"A-1"}}, 1, "partial"},
		{"pass B +B; not_shown A ?A; skipped A", Policy{RequireCases: []string{"A-1"}, Unselected: []string{"c/2"}}, 0, ""},
		{"pass B +B; not_shown A ?A", Policy{KnownFailing: []string{"c/1 A-1: A", "A-1", "c/1"}}, 0, ""},
	} {
		r := sketch(test.cases)
		code, reasons := r.ExitCode(test.policy)
		assert.Equal(t, test.code, code, "%+v: %v", test, reasons)
		assert.Contains(t, strings.Join(reasons, "\n"), test.reason, "%+v", test)

		data, err := r.judged().junit(test.policy)
		require.NoError(t, err)
		var document struct {
			Suite junit.Suite `xml:"testsuite"`
		}
		require.NoError(t, xml.Unmarshal(data, &document))
		assert.Equal(t, code == 1, document.Suite.Failures > 0, "JUnit agrees with the exit code: %+v", test)
	}
}

func TestAnEntryWhoseFailureIsNowANoteOnlyWarns(t *testing.T) {
	for _, entry := range []string{"c/0 A-1: A", "A-1: A", "c/0 A-1: its earlier words", "c/0", "A-1"} {
		r, policy := sketch("pass A +A -A=note"), Policy{KnownFailing: []string{entry}}
		code, reasons := r.ExitCode(policy)
		assert.Zero(t, code, reasons)
		assert.Equal(t, []string{entry}, r.NeedlessEntries(policy))
		assert.Equal(t, listHeader(""), string(r.KnownFailingList(policy)))
	}
	for _, cases := range []string{"pass A +A", "pass A +A -B=note", "fail A -xA=major -yA=note"} {
		_, reasons := sketch(cases).ExitCode(Policy{KnownFailing: []string{"c/0 A-1: A"}})
		assert.Contains(t, strings.Join(reasons, "\n"), "is stale", cases)
	}
}

func TestAWrittenListHasWhatReachesFailOn(t *testing.T) {
	r := sketch("fail A -xA=major -yA=minor -zA=note")
	for lowest, entries := range map[Severity]int{Critical: 0, Major: 1, Minor: 2, Note: 3} {
		list := string(r.KnownFailingList(Policy{FailOn: lowest}))
		assert.Equal(t, entries, strings.Count(list, "c/0"), lowest)
		code, reasons := r.ExitCode(Policy{FailOn: lowest, KnownFailing: strings.Split(list, "\n")})
		assert.Zero(t, code, reasons)
	}
}

func TestEveryFormatShowsTheHarmsWorstFirst(t *testing.T) {
	r, dir := sketch("pass X +X -X=note; fail A -A=minor; fail B -xB=major -yB=critical"), t.TempDir()
	require.NoError(t, r.WriteAll(dir, Policy{}))
	const order = `(?s)It is critical\..*It is major\..*It is minor\..*It is note\.`
	assert.Regexp(t, order, r.Summary())
	assert.Contains(t, r.Summary(), "By severity: 1 critical, 1 minor, 1 with notes")
	for _, name := range []string{markdownFile, htmlFile, junitFile} {
		assert.Regexp(t, order, contentOf(t, dir, name), name)
	}
	assert.Contains(t, contentOf(t, dir, junitFile), `type="critical"`)
}

func TestAStoredReportGainsNoSeverity(t *testing.T) {
	old := contentOf(t, fixture)
	r := mustRead(t, saved(t, strings.NewReplacer(
		`"what":`, `"severity": "note", "harm": "None.", "what":`, `"level":`, `"Severity": "minor", "level":`,
	).Replace(old)))
	assert.Equal(t, mustRead(t, fixture), r)
	assert.NotRegexp(t, "critical|major|minor|By severity", r.Summary())
	assert.Contains(t, r.Summary(), "schema 2, which has no severities")
	code, _ := r.ExitCode(Policy{FailOn: Critical})
	assert.NotZero(t, code)
}

func TestASeverityThatNoCheckHasIsRefused(t *testing.T) {
	_, err := Read(saved(t, strings.Replace(contentOf(t, currentFixture), `"severity": "critical"`, `"severity": "minor"`, 1)))
	require.ErrorContains(t, err, `has the severity "minor"`)
}

func repeated(runs string) *Report {
	r := sketch(runs)
	result := Case{Outcome: Skipped}
	for _, run := range r.Cases {
		run.ID = "c/0"
		result = result.Repeated(run)
	}
	r.Cases = []Case{result}
	return r
}

func TestOnlyARunThatEndedShowsAFailureToBeIntermittent(t *testing.T) {
	const whole, cut = "fail A -A=major", "blocked A -L=critical by:L"
	for runs, want := range map[string][]string{
		whole + ";" + whole:             nil,
		whole + ";" + cut + ";" + whole: {"L-1: L"},
		cut + ";" + whole + ";" + whole: {"L-1: L"},
		cut + "; pass A +A;" + whole:    {"L-1: L", "A-1: A"},
		whole + "; error A":             nil,
		whole + "; not_shown A ?A":      nil,
		"pass A +A; pass A +A -A=note":  {"A-1: A"},
	} {
		assert.Equal(t, want, repeated(runs).Cases[0].Intermittent, runs)
	}
}

func TestRepeatedRunsAreCounted(t *testing.T) {
	r := repeated("fail A -xA=note -yA=minor; pass A +A -xA=note; blocked A -L=major by:L; fail A -xA=critical -yA=minor; error A")
	assert.Equal(t, map[string]int{"A-1: xA": 3, "A-1: yA": 2, "L-1: L": 1}, r.Cases[0].SeenIn)
	assert.Contains(t, CaseLine(r.Cases[0]), "critical, failed in 2 of 5 runs, 1 error")
	assert.Contains(t, r.Summary(), "c/0 (1 of 5 runs)")
}
