package matrix

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports"
)

func (s summary) titles() (titles []string) {
	for _, f := range s.Faults {
		titles = append(titles, f.Title)
	}
	return titles
}

// showing makes a run of one case, with a check for each of passed.
func showing(q question, passed ...bool) (*run, reports.Case) {
	c := reports.Case{ID: q.cases[0], Requirements: []string{q.requirement}, Outcome: reports.Pass}
	for _, held := range passed {
		if c.Evidence.Checks = append(c.Evidence.Checks, reports.Check{Requirement: q.requirement, Held: held}); !held {
			c.Outcome = reports.Fail
		}
	}
	return &run{Report: reports.Report{Cases: []reports.Case{c}}}, c
}

func TestOnlyAVMMsOwnPassIsCreditedToIt(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*run, *reports.Case)
		want   finding
	}{
		"a pass":                          {func(*run, *reports.Case) {}, yes},
		"the harness's work":              {func(_ *run, c *reports.Case) { c.ProvidedBy = reports.ByHarness }, byUser},
		"its work on another requirement": {func(_ *run, c *reports.Case) { c.ProvidedBy, c.ProvidedFor = reports.ByHarness, []string{"REP-6"} }, yes},
		"a case cut short":                {func(_ *run, c *reports.Case) { c.Outcome, c.BlockedBy = reports.Blocked, "LIFE-5" }, untested},
		"no check of its own": {func(_ *run, c *reports.Case) {
			c.Evidence.Checks = []reports.Check{{Requirement: "LIFE-5", Held: true}}
		}, untested},
		"a missing feature": {func(_ *run, c *reports.Case) {
			*c = reports.Case{Outcome: reports.Unsupported, Lacks: reports.LacksFeature}
		}, no},
		"a missing control": {func(_ *run, c *reports.Case) {
			*c = reports.Case{Outcome: reports.Unsupported, Lacks: reports.LacksControl}
		}, untested},
		"a rare fault": {func(r *run, c *reports.Case) { r.causes = []reports.Cause{{Cases: []string{c.ID}, Intermittent: true}} }, notAlways},
	} {
		r, c := showing(privateDisk, true)
		test.change(r, &c)
		assert.Equal(t, test.want, privateDisk.in(r, c), name)
	}
	assert.Equal(t, no, privateMemory.in(showing(privateMemory, true, true, true, true, true, false)))
	assert.Equal(t, notAlways, refusesHost.in(showing(refusesHost, true, true, true, true, true, false)))
	assert.Equal(t, no, refusesHost.in(showing(refusesHost, true, false)))
}

func TestAnAnswerIsTheWorstOfEachArchitecture(t *testing.T) {
	on := func(architecture string, passed bool) column {
		r, _ := showing(reseeds, passed)
		return column{Architecture: architecture, run: r}
	}
	assert.Equal(t, "No", reseeds.answer([]column{on("amd64", true), on("amd64", false)}).Words)
	assert.Equal(t, "Yes on x86-64. No on arm64", reseeds.answer([]column{on("amd64", true), on("arm64", false)}).Words)
	assert.Equal(t, "Not tested", privateDisk.answer([]column{on("amd64", true)}).Words)
}

func TestFitnessFollowsFromTheAnswersAndTheFaults(t *testing.T) {
	good, bad := answer{finding: yes}, answer{finding: no}
	critical := func(requirement string) summary {
		return summary{Faults: []fault{{Cause: reports.Cause{Severity: reports.Critical}, requirements: []string{requirement}}}}
	}
	assert.Equal(t, "Clones on mixed hosts.", summary{}.fit(false, good, good, good))
	assert.Equal(t, "Clones on identical hosts, if you reseed their kernels.", critical("GEN-2").fit(false, bad, good, answer{}))
	assert.Equal(t, "Clones on identical hosts, if you avoid its critical faults.", critical("CPU-1").fit(false, good, good, bad))
	assert.Equal(t, "Saving and resuming one VM, but not cloning.", summary{}.fit(false, good, bad, good))
	assert.Equal(t, "Too little was tested to say.", summary{}.fit(false, good, answer{}, good))
}

func TestOnlyAPortableFaultCountsAgainstAnotherArchitecture(t *testing.T) {
	on := func(architecture string, faults ...fault) column {
		r, _ := showing(reseeds, true)
		_, memory := showing(privateMemory, true)
		r.Cases = append(r.Cases, memory)
		return column{Architecture: architecture, run: r, faults: faults}
	}
	critical := fault{Cause: reports.Cause{Severity: reports.Critical}}
	assert.Equal(t, "On x86-64: clones on identical hosts. On arm64: clones on identical hosts, if you avoid its critical faults.",
		fitOn([]column{on("arm64", critical), on("amd64")}))
	critical.Portable = true
	assert.Equal(t, "Clones on identical hosts, if you avoid its critical faults.", fitOn([]column{on("arm64", critical), on("amd64")}))
}

const causes = `[{"title": "one <ID> for all", "cases": ["gen/fresh-id"], "seen": "Twins.", "why": "` + "`<draw>`" + ` is skipped."}]`

func TestCausesLieBesideTheReportAndShowInTheSite(t *testing.T) {
	dir := save(t)
	assert.Contains(t, tableOf(t, dir).Summaries[0].titles()[0], "GEN-1 fails")

	put(t, filepath.Join(dir, reports.CausesFile), "\ufeff"+causes+"\r\n")
	table := tableOf(t, dir)
	assert.Equal(t, []string{"one <ID> for all"}, table.Summaries[0].titles())
	files, folder := tree(t, site(t, dir)), table.Columns[0].run.folder
	assert.Contains(t, files[indexFile], "one &lt;ID&gt; for all")
	assert.Contains(t, files[folder+"/report.html"], "<code>&lt;draw&gt;</code> is skipped.")
	assert.Contains(t, files[folder+"/report.html"], "the snapshot test gen/fresh-id fails")
	assert.NotContains(t, files[folder+"/report.json"], "Twins")
}

func TestAnIntermittentFaultShowsThoughThisRunMissedIt(t *testing.T) {
	dir := save(t)
	put(t, filepath.Join(dir, reports.CausesFile), `[{"title": "Jumps", "cases": ["clk/policy"], "seen": "a", "why": "b", "intermittent": true}]`)
	table := tableOf(t, dir)
	assert.Contains(t, table.Summaries[0].titles(), "Jumps")
	assert.Equal(t, "pass harness-provided emulated but for a rare fault", table.words()[1])
	assert.Contains(t, tree(t, site(t, dir))[table.Columns[0].Link], "This run did not meet a known fault: Jumps.")
}

func TestFaultsAreListedWorstFirst(t *testing.T) {
	dir := save(t)
	put(t, filepath.Join(dir, reports.CausesFile), `[
		{"title": "Slight", "severity": "minor", "cases": ["gen/fresh-id"], "seen": "a", "why": "b"},
		{"title": "Rare", "severity": "critical", "cases": ["clk/policy"], "seen": "a", "why": "b", "intermittent": true}]`)
	assert.Equal(t, []string{"Rare", "Slight"}, tableOf(t, dir).Summaries[0].titles())
}

func TestTheCommandOfAnIntermittentFaultIsToBeRepeated(t *testing.T) {
	dir := save(t)
	for _, intermittent := range []bool{false, true} {
		put(t, filepath.Join(dir, reports.CausesFile), fmt.Sprintf(`[{"title": "a", "cases": ["gen/fresh-id"], "seen": "b", "why": "c", "intermittent": %t}]`, intermittent))
		page := tree(t, site(t, dir))[tableOf(t, dir).Columns[0].run.folder+"/report.html"]
		assert.Equal(t, intermittent, strings.Contains(page, "add --repeat 10"))
	}
}

func TestACauseExplainsOnlyTheRequirementsThatItNames(t *testing.T) {
	dir := save(t)
	for requirement, want := range map[string]string{"GEN-1": "Twins", "CLK-1": "GEN-1 fails"} {
		put(t, filepath.Join(dir, reports.CausesFile), fmt.Sprintf(`[{"title": "Twins", "cases": ["gen/fresh-id"], "requirements": [%q], "seen": "b", "why": "c"}]`, requirement))
		assert.Contains(t, tableOf(t, dir).Summaries[0].titles()[0], want)
	}
}

func TestBadCausesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		`{}`:               "a JSON list",
		`[{"case": "a"}]`:  `unknown field "case"`,
		`[{"title": "a"}]`: "cause 1 needs",
		`[] []`:            "malformed JSON on line 1",
		`[{"title": "a", "cases": ["gen/gone"], "seen": "b", "why": "c"}]`:                                `"gen/gone", which the report lacks`,
		`[{"title": "a", "cases": ["gen/fresh-id"], "requirements": ["GEN-9"], "seen": "b", "why": "c"}]`: `"GEN-9", which the report lacks`,
	} {
		dir := save(t)
		put(t, filepath.Join(dir, reports.CausesFile), text)
		_, err := Write(t.Context(), t.TempDir(), dir)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, reports.CausesFile)
	}
	dir := save(t)
	require.NoError(t, os.Mkdir(filepath.Join(dir, reports.CausesFile), 0o700))
	_, err := Write(t.Context(), t.TempDir(), dir)
	require.ErrorContains(t, err, "regular file")
}
