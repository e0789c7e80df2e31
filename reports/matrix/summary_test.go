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

func (s summary) words() map[string][]string {
	words := map[string][]string{}
	for _, part := range s.Parts {
		for _, item := range part.Items {
			words[part.Heading] = append(words[part.Heading], item.Words)
		}
	}
	return words
}

func TestOnlyAVMMsOwnPassIsCreditedToIt(t *testing.T) {
	type result = reports.Requirement
	for want, results := range map[standing][]result{
		given:    {{Outcome: reports.Pass}, {Outcome: reports.Partial, Lacks: reports.LacksFeature}},
		toAdd:    {{Outcome: reports.Pass, ProvidedBy: reports.ByHarness}, {Outcome: reports.Unsupported, Lacks: reports.LacksFeature}},
		faulty:   {{Outcome: reports.Fail, ProvidedBy: reports.ByHarness}},
		unknown:  {{Outcome: reports.Blocked}, {Outcome: reports.Error}},
		untested: {{Outcome: reports.Skipped}, {Outcome: reports.Unsupported, Lacks: reports.LacksControl}, {}},
	} {
		for _, q := range results {
			assert.Equal(t, want, standingOf(q), q)
		}
	}
}

const causes = `[{"title": "one <ID> for all", "cases": ["gen/fresh-id"], "seen": "Twins.", "why": "` + "`<draw>`" + ` is skipped."}]`

func TestCausesLieBesideTheReportAndShowInTheSite(t *testing.T) {
	dir := save(t)
	words := tableOf(t, dir).Summaries[0].words()
	assert.Equal(t, []string{"sound clocks"}, words["Its user must add"])
	assert.Equal(t, []string{"CPU profiles"}, words["Not shown either way"])
	assert.Contains(t, words["Faults found"][0], "GEN-1 fails")

	put(t, filepath.Join(dir, reports.CausesFile), "\ufeff"+causes+"\r\n")
	table := tableOf(t, dir)
	assert.Equal(t, []string{"one <ID> for all"}, table.Summaries[0].words()["Faults found"])
	files, folder := tree(t, site(t, dir)), table.Columns[0].run.folder
	assert.Contains(t, files[indexFile], "one &lt;ID&gt; for all")
	assert.Contains(t, files[folder+"/report.html"], "<code>&lt;draw&gt;</code> is skipped.")
	assert.Contains(t, files[folder+"/report.html"], "the snapshot test gen/fresh-id fails")
	assert.NotContains(t, files[folder+"/report.json"], "Twins")
}

func TestAnIntermittentFaultShowsThoughThisRunMissedIt(t *testing.T) {
	dir := save(t)
	put(t, filepath.Join(dir, reports.CausesFile), `[{"title": "Jumps", "cases": ["clk/policy"], "seen": "a", "why": "b", "intermittent": true}]`)
	assert.Contains(t, tableOf(t, dir).Summaries[0].words()["Faults found"], "Jumps (intermittent, and not seen in this run)")
}

func TestACardListsItsCausesWorstFirst(t *testing.T) {
	dir := save(t)
	put(t, filepath.Join(dir, reports.CausesFile), `[
		{"title": "Slight", "severity": "note", "cases": ["gen/fresh-id"], "seen": "a", "why": "b"},
		{"title": "Rare", "severity": "critical", "cases": ["clk/policy"], "seen": "a", "why": "b", "intermittent": true}]`)
	assert.Equal(t, []string{"Rare (critical, intermittent, and not seen in this run)", "Slight (note)"}, tableOf(t, dir).Summaries[0].words()["Faults found"])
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
		assert.Contains(t, tableOf(t, dir).Summaries[0].words()["Faults found"][0], want)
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
