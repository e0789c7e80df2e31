package auditreport

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports"
)

type counts struct {
	Failures int `xml:"failures,attr"`
	Errors   int `xml:"errors,attr"`
}

func written(t *testing.T, r Result) (dir, html string, junit counts) {
	dir = t.TempDir()
	require.NoError(t, r.Write(dir))
	page, err := os.ReadFile(filepath.Join(dir, r.command().htmlFile()))
	require.NoError(t, err)
	document, err := os.ReadFile(filepath.Join(dir, junitFile))
	require.NoError(t, err)
	require.NoError(t, xml.Unmarshal(document, &junit))
	return dir, string(page), junit
}

func TestJUnitIsGreenOnlyForAPass(t *testing.T) {
	rows := func(verdicts ...Verdict) (list []Row) {
		for _, verdict := range verdicts {
			list = append(list, Row{Name: "name", Repaired: verdict})
		}
		return list
	}
	for want, r := range map[counts]Result{
		{0, 0}: {Rows: rows(Differs, Renewed, Allowed, Note, Absent)},
		{3, 0}: {Rows: rows(Repeats, Suspect, Missing)},
		{0, 1}: {NotAudited: []string{"date: it proves nothing"}},
		{1, 1}: {Rows: rows(Repeats), Error: "a hook failed"},
	} {
		_, _, got := written(t, r)
		assert.Equal(t, want, got)
	}
}

func TestAGuestsTextStaysText(t *testing.T) {
	const hostile = "<script>\x1b[2J"
	r := Result{Image: hostile, Outcome: Findings, Rows: []Row{{Name: hostile, Repaired: Repeats, Detail: hostile}}, NotExamined: []string{hostile}}
	_, html, _ := written(t, r)
	assert.NotContains(t, html, "<script>")
	assert.NotContains(t, html+r.String(), "\x1b")
}

func TestWhatAGuestSaidReachesOnlyTheTerminal(t *testing.T) {
	r := Result{Outcome: Broken, Error: "the workload exited", Said: []string{"The workload said: hunter2\x1b"}}
	dir, _, _ := written(t, r)
	for _, name := range Audit.Files() {
		content, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.NotContains(t, string(content), "hunter2", name)
	}
	assert.Contains(t, r.String(), `hunter2\x1b`)
}

func TestOnlyAnAuditsFilesAreItsOwn(t *testing.T) {
	dir, _, _ := written(t, Result{})
	for _, name := range Audit.Files() {
		path := filepath.Join(dir, name)
		assert.True(t, Audit.Wrote(path), name)
		assert.False(t, Compare.Wrote(path), name)
		assert.False(t, reports.Wrote(path), name)
		require.NoError(t, os.WriteFile(path, []byte(`<testsuite name="mine" tests="1"/>`), 0o644))
		assert.False(t, Audit.Wrote(path), name)
	}
}

func TestEveryOutputHasTheWorstFirst(t *testing.T) {
	r := Result{Workload: &Workload{Alive: true, Commands: 2, Working: 1}}
	for _, row := range []Row{
		{Kind: "key", Name: "row-6", Repaired: Differs}, {Kind: "identity", Name: "row-5", Repaired: Repeats},
		{Kind: "process", Name: "row-4", Repaired: Repeats, CommandLines: []string{"app <b>\x1b"}, Modules: []string{"tempfile"}},
		{Kind: "process", Name: "row-3", Repaired: Missing}, {Kind: "credential", Name: "row-2", Repaired: Suspect}, {Kind: "key", Name: "row-1", Repaired: Repeats},
	} {
		r.Add(row, nil)
	}
	r.Conclude()
	dir, html, _ := written(t, r)
	outputs := []string{r.String()}
	for _, name := range Audit.Files() {
		content, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		outputs = append(outputs, string(content))
	}
	for _, output := range outputs {
		assert.Equal(t, []string{"row-1", "row-2", "row-3", "row-4", "row-5"}, regexp.MustCompile(`row-\d`).FindAllString(output, 5))
		assert.Regexp(t, `(?s)app .*x1b.*tempfile`, output)
		assert.Regexp(t, `1 of 2|"working": 1`, output)
	}
	assert.NotContains(t, html, "app <b>")
}

// The fixture is an audit.json of the release before harms, command lines and the workload's state were added.
func TestAnEarlierResultStillOpensWhole(t *testing.T) {
	const fixture = "testdata/audit.json"
	stored, err := os.ReadFile(fixture)
	require.NoError(t, err)
	var r Result
	require.NoError(t, json.Unmarshal(stored, &r))
	assert.True(t, Audit.Wrote(fixture))
	assert.NotEmpty(t, r.Findings())
	dir, _, _ := written(t, r)
	again, err := os.ReadFile(filepath.Join(dir, "audit.json"))
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), string(again))
}
