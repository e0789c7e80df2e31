package reports

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// losing is a report whose first case fails A-1 for these subjects.
func losing(subjects ...string) *Report {
	r := sketch("fail A -A; pass B +B")
	r.Cases[0].Evidence.Checks[0].Subjects = subjects
	return r
}

// listOf writes a report's list and reads it back.
func listOf(t *testing.T, r *Report, earlier ...string) Policy {
	t.Helper()
	entries, err := ReadKnownFailing(saved(t, string(r.KnownFailingList(Policy{KnownFailing: earlier}))))
	require.NoError(t, err)
	return Policy{KnownFailing: entries}
}

func judge(r *Report, policy Policy) (int, string) {
	code, reasons := r.ExitCode(policy)
	return code, strings.Join(reasons, "\n")
}

func TestAKnownFailureHidesNoNewOne(t *testing.T) {
	known := listOf(t, losing("MSR 0xc0010117", "MSR 0xc0011029"))
	assert.Equal(t, []string{"c/0 A-1: MSR 0xc0010117", "c/0 A-1: MSR 0xc0011029"}, known.KnownFailing)

	worse := losing("MSR 0x174", "MSR 0x175", "MSR 0xc0010117", "MSR 0xc0011029")
	code, reasons := judge(worse, known)
	assert.Equal(t, 1, code)
	assert.Equal(t, "c/0 failed A-1 (MSR 0x174; MSR 0x175)", reasons)
	assert.Equal(t, "failed A-1 (MSR 0x174; MSR 0x175)", suiteOf(t, worse, known).Cases[0].Failure.Message)

	code, reasons = judge(losing("MSR 0xc0011029"), known)
	assert.Equal(t, 1, code)
	assert.Contains(t, reasons, "c/0 A-1: MSR 0xc0010117 is stale")

	elsewhere := sketch("pass A +A; fail A -A")
	elsewhere.Cases[1].Evidence.Checks[0].Subjects = []string{"MSR 0xc0011029"}
	_, reasons = judge(elsewhere, known)
	assert.Contains(t, reasons, "c/1 failed A-1")
	code, _ = judge(elsewhere, Policy{KnownFailing: []string{"A-1: msr 0xC0011029"}})
	assert.Zero(t, code, "an entry without a case holds in every case")
}

func TestAKnownLackDoesNotExcuseABrokenFeature(t *testing.T) {
	known := listOf(t, sketch("unsupported A feature; pass B +B"))
	code, reasons := judge(losing("the ID"), known)
	assert.Equal(t, 1, code)
	assert.Contains(t, reasons, "c/0 failed A-1 (the ID)")
	assert.Equal(t, []string{"c/0 A-1: the ID"}, listOf(t, losing("the ID"), known.KnownFailing...).KnownFailing)
}

func TestAnEntryIsStaleOnlyAfterItsCaseRanToTheEnd(t *testing.T) {
	for _, cases := range []string{"skipped A", "unavailable A", "unsupported A control", "blocked A -L by:L"} {
		r := sketch(cases + "; pass B +B")
		_, reasons := judge(r, Policy{KnownFailing: []string{"c/0 A-1: DR0"}})
		assert.NotContains(t, reasons, "stale", cases)
		assert.Contains(t, listOf(t, r, "c/0 A-1: DR0").KnownFailing, "c/0 A-1: DR0", cases)
	}
}

func TestAnIntermittentEntryIsNeverStale(t *testing.T) {
	passing := sketch("pass A +A; pass B +B")
	for _, line := range []string{
		"intermittent c/0 A-1: DR0", "- Intermittent: c/0 A-1: DR0 # why", "c/0 A-1: DR0 (intermittent)", "intermittent c/0", "A-1 intermittent",
	} {
		entries, err := ReadKnownFailing(saved(t, line))
		require.NoError(t, err, line)
		for _, r := range []*Report{passing, losing("DR0")} {
			code, reasons := judge(r, Policy{KnownFailing: entries})
			assert.Zero(t, code, "%s: %s", line, reasons)
			assert.Equal(t, entries, listOf(t, r, entries...).KnownFailing, "a new list keeps it")
		}
	}
	code, _ := judge(passing, Policy{KnownFailing: []string{"c/0 A-1: DR0", "intermittent c/0 A-1: DR0"}})
	assert.Zero(t, code, "a second file may hold the marks")

	list := string(losing("DR0").KnownFailingList(Policy{}))
	assert.True(t, WroteKnownFailing(saved(t, strings.Replace(list, "\nc/0", "\r\nintermittent c/0", 1))), "a mark is no edit")
}

func TestRepetitionsShowWhichFailuresAreIntermittent(t *testing.T) {
	r := losing()
	r.Cases[0] = Case{Outcome: Skipped}
	for _, subjects := range [][]string{{"DR0", "DR1"}, {"DR0", "DR2"}, {"DR0"}} {
		r.Cases[0] = r.Cases[0].Repeated(losing(subjects...).Cases[0])
	}
	assert.Equal(t, []string{"c/0 A-1: DR0", "intermittent c/0 A-1: DR1", "intermittent c/0 A-1: DR2"}, listOf(t, r).KnownFailing)
}

func TestAListOfTheLastReleaseLoadsAndIsNarrowed(t *testing.T) {
	const path = "testdata/without-subjects/known-failing.txt"
	stored, err := Read("testdata/without-subjects")
	require.NoError(t, err)
	entries, err := ReadKnownFailing(path)
	require.NoError(t, err)
	code, reasons := judge(stored, Policy{KnownFailing: entries})
	assert.Zero(t, code, reasons)
	assert.Contains(t, stored.BroadEntries(Policy{KnownFailing: entries}), "cpu/system-state")
	assert.True(t, WroteKnownFailing(path))

	narrowed := listOf(t, stored, entries...)
	assert.Contains(t, narrowed.KnownFailing, "cpu/system-state CPU-1: MSR 0xc0011029")
	assert.Empty(t, stored.BroadEntries(narrowed))
}

func TestAWrongEntryNamesItsLine(t *testing.T) {
	for line, says := range map[string]string{
		"c/1":              "c/1 names no case or requirement",
		"c/0 A-2: DR0":     "A-2 names no case or requirement",
		"c/0 A-1:":         "a line with a colon",
		"c/0 A-1 A-1: DR0": "a line with a colon",
		"intermittent ":    "intermittent must stand on the line of its entry",
	} {
		_, err := ReadKnownFailing(saved(t, "C/0\n"+line), "c/0", "A-1")
		assert.ErrorContains(t, err, "line 2: "+says)
	}
}

func TestAShardJudgesItsOwnCases(t *testing.T) {
	policy := Policy{Require: []string{"A-1", "B-1"}, Unselected: []string{"c/1", "c/2"}}
	for cases, want := range map[string]int{
		"pass A +A; skipped A; skipped B":                     0,
		"unavailable A; skipped A; skipped B; pass X +X":      1,
		"pass A +A; skipped A; skipped B; skipped B":          1,
		"pass A +A; skipped A; skipped B; unsupported B host": 1,
	} {
		code, reasons := judge(sketch(cases), policy)
		assert.Equal(t, want, code, "%s: %s", cases, reasons)
	}
}

func FuzzAnySubjectSurvivesItsList(f *testing.F) {
	for _, subject := range []string{"CPU#0 // `a`, \"b\": c\n", "\x1b\xff", ",", "it is intermittent", "// a", "a\u2013b\u200b"} {
		f.Add(subject)
	}
	f.Fuzz(func(t *testing.T, subject string) {
		r := losing(subject)
		code, reasons := judge(r, listOf(t, r))
		assert.Zero(t, code, reasons)
	})
}
