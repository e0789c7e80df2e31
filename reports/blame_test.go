package reports

import (
	"encoding/xml"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports/internal/junit"
)

// sketch makes a report of the core requirements A-1, B-1 and L-1 and the extended X-1. Each of the cases c/0, c/1
// and so on is an outcome, its requirements, and then any of these words:
//
//	+A -A ~A   a held check of A-1, a missed one, and one that holds on the adapter's word
//	-A=minor   a missed check with a severity; its subject is what stands before the =, as in -xA=note
//	?A by:A    something unproven for A-1, and cut short by A-1
//	optional, trusted, feature, control, host
func sketch(cases string) *Report {
	r := &Report{Target: Target{Name: "vmm"}, Host: Host{Environment: Emulated}, Requirements: []Requirement{
		{ID: "A-1", Level: Core}, {ID: "B-1", Level: Core}, {ID: "L-1", Level: Core}, {ID: "X-1", Level: Extended},
	}}
	for i, line := range strings.Split(cases, ";") {
		words := strings.Fields(line)
		c := Case{ID: fmt.Sprint("c/", i), Outcome: Outcome(words[0])}
		for _, letter := range words[1] {
			c.Requirements = append(c.Requirements, string(letter)+"-1")
		}
		for _, word := range words[2:] {
			word, severity, _ := strings.Cut(word, "=")
			id := word[len(word)-1:] + "-1"
			switch word[0] {
			case '+', '-':
				c.Evidence.Checks = append(c.Evidence.Checks, Check{Requirement: id, Source: FromGuest, What: word, Held: word[0] == '+'})
				if check := &c.Evidence.Checks[len(c.Evidence.Checks)-1]; severity != "" {
					check.Severity, check.Harm, check.Subjects = Severity(severity), "It is "+severity+".", []string{word[1:]}
				}
			case '~':
				c.Evidence.Checks = append(c.Evidence.Checks, Check{Requirement: id, Source: FromAdapter, What: word, Held: true})
			case '?':
				c.Unproven = append(c.Unproven, Unproven{id, "a part"})
			case 'b':
				c.BlockedBy = id
			case 't':
				c.OnTrust = true
			case 'o':
				c.Optional = true
			default:
				c.Lacks = Lack(word)
			}
		}
		r.Cases = append(r.Cases, c)
	}
	return r
}

// verdicts are those of the requirements that have a case.
func verdicts(r *Report) string {
	var all []string
	for _, q := range r.judged().Requirements {
		if q.Outcome != Uncovered {
			all = append(all, strings.TrimSpace(fmt.Sprint(q.ID[:1], " ", q.Verdict(), " ", q.Basis)))
		}
	}
	return strings.Join(all, "; ")
}

func TestARequirementIsJudgedByItsOwnChecks(t *testing.T) {
	for cases, want := range map[string]string{
		"fail AB -A +B":        "A fail observed; B pass observed",
		"fail AB -A":           "A fail observed; B not shown",
		"pass AB +A":           "A pass observed; B not shown",
		"fail AB +B -A by:A":   "A fail observed; B blocked (by A-1)",
		"blocked A +A -L by:L": "A blocked (by L-1); L fail observed",
		"blocked A -L by:L; pass A +A; pass L +L":   "A blocked (by L-1); L fail observed",
		"blocked A -L by:L; fail A -A":              "A fail observed; L fail observed",
		"blocked A by:L; error A":                   "A error",
		"blocked A optional by:L; pass A +A":        "A blocked (by L-1)",
		"pass A +A +L":                              "A pass observed",
		"error A -L":                                "A error; L fail observed",
		"fail AB +A +B":                             "A fail observed; B fail observed",
		"pass AB +A ~B":                             "A pass observed; B pass reported",
		"fail A +A -L trusted":                      "A pass reported; L fail observed",
		"pass A +A; pass A ~A":                      "A pass reported",
		"pass AB +A +B ?A":                          "A partial observed; B pass observed",
		"pass A +A ?B; pass B +B":                   "A pass observed; B partial observed",
		"pass A +A; unsupported A control":          "A partial (lacks test control) observed",
		"pass A +A; unsupported A feature optional": "A pass observed",
		"unavailable A host; unsupported A feature": "A unsupported (lacks feature)",
		"unavailable A host; unsupported A control": "A unavailable (lacks host)",
	} {
		assert.Equal(t, want, verdicts(sketch(cases)), cases)
	}
}

func suiteOf(t *testing.T, r *Report, policy Policy) junit.Suite {
	data, err := r.judged().junit(policy)
	require.NoError(t, err)
	var document struct {
		Suite junit.Suite `xml:"testsuite"`
	}
	require.NoError(t, xml.Unmarshal(data, &document))
	return document.Suite
}

func TestExitCodeByBlame(t *testing.T) {
	for _, test := range []struct {
		cases, known, require, requireCases string
		code                                int
		reason                              string
	}{
		{cases: "fail AB -A +B", known: "A-1", require: "B-1"},
		{cases: "fail AB -A -B", known: "A-1", code: 1, reason: "c/0 failed B-1"},
		{cases: "fail AB -A -B", known: "c/0"},
		{cases: "fail AB -A +B", known: "A-1 B-1", code: 1, reason: "B-1 is stale"},
		{cases: "fail A -A -L", known: "c/0", code: 1, reason: "c/0 failed L-1"},
		{cases: "fail AB -A by:A", known: "c/0"},

		{cases: "blocked A -L by:L", code: 1, reason: "c/0 is blocked by L-1"},
		{cases: "blocked A -L by:L", known: "A-1 c/0", code: 1, reason: "c/0 is blocked by L-1"},
		{cases: "blocked A -L by:L; pass L +L", known: "L-1"},
		{cases: "blocked A by:L; pass L +L", known: "L-1"},
		{cases: "blocked A -L by:L", known: "L-1", require: "A-1", code: 1, reason: "its outcome is blocked (by L-1)"},
		{cases: "blocked A -L by:L", known: "L-1 A-1", require: "A-1"},

		{cases: "pass B +B; unsupported A feature", code: 1, reason: "c/1 needs a feature of A-1 that the VMM lacks"},
		{cases: "pass A +A; unsupported A feature", code: 1, reason: "c/1 needs a feature"},
		{cases: "unsupported A feature", code: 1, reason: "c/0 needs a feature"},
		{cases: "unsupported A feature", known: "A-1"},
		{cases: "unsupported A feature", known: "c/0", require: "A-1"},
		{cases: "unsupported AB feature", known: "A-1", code: 1, reason: "feature of B-1"},
		{cases: "pass B +B; unsupported A feature optional", code: 1, reason: "c/1 needs a feature"},
		{cases: "pass A +A; unsupported A feature optional"},
		{cases: "skipped A; unsupported A feature optional", code: 3},
		{cases: "pass B +B; unsupported X feature; unsupported A control; unavailable L host"},
		{cases: "pass B +B; unsupported X feature; unsupported A control", known: "X-1 c/2"},
		{cases: "unsupported X feature; unsupported A control", code: 3},
		{cases: "pass B +B; unavailable A host", known: "A-1", require: "A-1", code: 1, reason: "A-1 is required"},

		{cases: "pass A +A ?A"},
		{cases: "pass A +A ?A", requireCases: "A-1"},
		{cases: "pass A +A ?A", require: "A-1", requireCases: "A-1", code: 1, reason: "its outcome is partial"},
		{cases: "pass A +A ?A; unsupported A control", requireCases: "A-1", code: 1, reason: "A-1 is required"},
		{cases: "pass AB +A", requireCases: "B-1", code: 1, reason: "B-1 is required"},
		{cases: "pass A +A", requireCases: "Z-1", code: 2, reason: "is no requirement"},
		{cases: "pass A +A ?A", known: "A-1", code: 1, reason: "A-1 is stale"},
	} {
		r := sketch(test.cases)
		policy := Policy{KnownFailing: strings.Fields(test.known), Require: strings.Fields(test.require), RequireCases: strings.Fields(test.requireCases)}
		code, reasons := r.ExitCode(policy)
		assert.Equal(t, test.code, code, "%+v: %v", test, reasons)
		assert.Contains(t, strings.Join(reasons, "\n"), test.reason, "%+v", test)
		assert.Equal(t, code == 1, suiteOf(t, r, policy).Failures > 0, "JUnit's failures for %+v", test)
	}
}

func TestJUnitMarksWhatWasExcused(t *testing.T) {
	r := sketch("fail A -A; blocked B -L by:L; unsupported B feature; unsupported X feature")
	var messages []string
	for _, c := range suiteOf(t, r, Policy{KnownFailing: []string{"c/0", "l-1", "B-1"}}).Cases {
		require.NotNil(t, c.Skipped, c.Name)
		messages = append(messages, c.Skipped.Message)
	}
	assert.Equal(t, []string{
		"known failure, excused by c/0; fail: ",
		"known failure, excused by l-1; blocked (by L-1): ",
		"known failure, excused by B-1; unsupported (lacks feature): ",
		"unsupported (lacks feature): ",
	}, messages)
}

func TestAWrittenListMakesTheRerunExitZero(t *testing.T) {
	path := saved(t, "")
	shapes := []string{
		"pass A +A", "pass BL +B +L", "pass X +X ?X", "fail AB -A +B", "fail AB -A -B", "fail AB -B by:B", "fail A -A -L by:L", "fail X",
		"blocked A -L by:L", "blocked BX by:L", "unsupported AB feature", "unsupported X feature", "unsupported L control", "unsupported A feature optional",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		cases := "pass ABLX +A +B +L +X"
		for range 1 + random.IntN(6) {
			cases += "; " + shapes[random.IntN(len(shapes))]
		}
		r := sketch(cases)
		r.Cases[1].Reason = "two\nlines B-1"
		var policy Policy
		for _, q := range r.Requirements {
			if random.IntN(2) == 0 {
				policy.RequireCases = append(policy.RequireCases, q.ID)
			}
		}
		require.NoError(t, os.WriteFile(path, r.KnownFailingList(policy), 0o600))
		var err error
		policy.KnownFailing, err = ReadKnownFailing(path)
		require.NoError(t, err)
		code, reasons := r.ExitCode(policy)
		require.Zero(t, code, "%s with %+v: %v", cases, policy, reasons)
		require.Zero(t, suiteOf(t, r, policy).Failures, "%s with %+v", cases, policy)
	}
}

func TestAWrittenListIsNarrowAndKeepsWhatDidNotRun(t *testing.T) {
	r := sketch("fail AB -A +B; blocked B -L by:L; fail L -L; unsupported A control; skipped X; pass B +B")
	list := string(r.KnownFailingList(Policy{KnownFailing: []string{"c/4", "c/5", "no/such"}}))
	path := saved(t, list)
	ids, err := ReadKnownFailing(path)
	require.NoError(t, err)
	assert.Equal(t, []string{"c/0 A-1: -A", "c/1 L-1: -L", "c/2 L-1: -L", "c/4"}, ids)
	assert.True(t, WroteKnownFailing(path))
	for _, theirs := range []string{"", "c/0\n", list + "c/3 # mine\n"} {
		assert.False(t, WroteKnownFailing(saved(t, theirs)), theirs)
	}
}

func TestRepeatedLosesNoRunsVerdict(t *testing.T) {
	for runs, want := range map[string]string{
		"fail AB -A +B; pass AB +A +B; fail AB +A -B": "A fail observed; B fail observed",
		"fail AB -A +B; blocked AB -L by:L":           "A fail observed; B blocked (by L-1); L fail observed",
		"pass A +A; blocked A -L by:L; error A":       "A error; L fail observed",
		"fail AB -A +B; error AB":                     "A fail observed; B error",
		"fail AB -A +B; error AB -B":                  "A fail observed; B fail observed",
		"pass A +A; pass A +A ?A":                     "A partial observed",
		"pass A +A; pass A ~A":                        "A pass reported",
	} {
		for range 2 {
			r := sketch(runs)
			merged, broke := Case{Outcome: Skipped}, strings.Contains(runs, "error")
			for _, run := range r.Cases {
				merged = merged.Repeated(run)
			}
			assert.Equal(t, len(r.Cases), merged.Runs)
			r.Cases = []Case{merged}
			assert.Equal(t, want, verdicts(r), runs)
			code, _ := r.ExitCode(Policy{KnownFailing: []string{"A-1", "L-1"}})
			assert.Equal(t, broke, code == 2, "an error in one run is never excused: %s", runs)

			reversed := strings.Split(runs, ";")
			slices.Reverse(reversed)
			runs = strings.Join(reversed, ";")
		}
	}
}

func TestRepeatedDoesNotGrowWithTheRuns(t *testing.T) {
	merged := Case{Outcome: Skipped}
	for range 100 {
		for _, run := range sketch("fail A -A ~A; error A -B; blocked A -L by:L ?A").Cases {
			merged = merged.Repeated(run)
		}
	}
	assert.Equal(t, []int{4, 1, 1, 100}, []int{len(merged.Evidence.Checks), len(merged.Evidence.Notes), len(merged.Unproven), merged.Errors})
}
