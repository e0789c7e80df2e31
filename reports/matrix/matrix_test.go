package matrix

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports"
)

const consoleLog = "cases/gen-fresh-id/clone-1/console.log"

type edit = func(*reports.Report)

// save writes the example report, edited, with its console log, and returns the folder.
func save(t *testing.T, edits ...edit) string {
	t.Helper()
	r, err := reports.Read("../testdata/schema-1.json")
	require.NoError(t, err)
	for _, change := range edits {
		change(r)
	}
	dir := filepath.Join(t.TempDir(), "example")
	require.NoError(t, r.WriteJSON(dir))
	put(t, filepath.Join(dir, consoleLog), "console of shard "+r.Shard)
	return dir
}

func put(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

func shard(i, n int) edit {
	return func(r *reports.Report) {
		r.Shard, r.Complete = fmt.Sprintf("%d/%d", i, n), false
		for j, c := range r.Cases {
			if j%n != i-1 {
				r.Cases[j] = reports.Case{ID: c.ID, Requirements: c.Requirements, Outcome: reports.Skipped}
			}
		}
	}
}

func on(backend, vendor string, environment reports.Environment) edit {
	return func(r *reports.Report) {
		r.Target.Backend, r.Host.Vendor, r.Host.Environment = backend, vendor, environment
		r.Target.Name = "clonecheck"
	}
}

func unavailable(r *reports.Report) {
	for i := range r.Cases {
		r.Cases[i].Outcome = reports.Unavailable
	}
}

func tableOf(t *testing.T, paths ...string) table {
	t.Helper()
	runs, err := load(t.Context(), paths)
	require.NoError(t, err)
	return newTable(runs)
}

func (t table) words() []string {
	var words []string
	for _, r := range t.Rows {
		words = append(words, strings.Join(append([]string{r.Cells[0].Word}, r.Cells[0].Tags...), " "))
	}
	return words
}

// tree maps each file below dir to its content, and each folder to nothing.
func tree(t *testing.T, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(filepath.Join(dir, name))
		}
		found[name] = string(data)
		return err
	}))
	return found
}

func site(t *testing.T, paths ...string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "site")
	_, err := Write(t.Context(), dir, paths...)
	require.NoError(t, err)
	return dir
}

func TestShardsMergeIntoTheWholeRun(t *testing.T) {
	first, second, whole := save(t, shard(1, 2)), save(t, shard(2, 2)), tableOf(t, save(t))
	dir := site(t, second, filepath.Join(first, "report.json"))
	files, folder := tree(t, dir), whole.Columns[0].run.folder
	assert.Equal(t, string(whole.markdown()), files[markdownFile])
	assert.Contains(t, files[markdownFile], "| [pass]("+folder+"/report.html#CLK-1) (harness-provided, emulated) |")
	assert.Equal(t, "console of shard 1/2", files[folder+"/logs-1/"+consoleLog+".txt"])
	assert.Equal(t, files, tree(t, site(t, first, second)), "the order of the reports does not matter")
	merged, err := reports.Read(filepath.Join(dir, folder))
	require.NoError(t, err)
	assert.True(t, merged.Complete)
}

func TestAMissingShardShows(t *testing.T) {
	paths := []string{save(t, shard(1, 3)), save(t, shard(3, 3))}
	warnings, err := Write(t.Context(), t.TempDir(), paths...)
	require.NoError(t, err)
	assert.Equal(t, []string{paths[0] + ": incomplete, from shard 1/3 and 3/3"}, warnings)
	assert.Equal(t, []string{"fail emulated", "skipped", "unavailable"}, tableOf(t, paths...).words())
}

func TestShardsFromUnlikeHostsStayApart(t *testing.T) {
	table := tableOf(t, save(t, shard(1, 2)), save(t, shard(2, 2), func(r *reports.Report) { r.Host.Kernel = "7.0" }))
	assert.Equal(t, []string{"fail emulated", "skipped", "unavailable"}, table.words())
	assert.Contains(t, table.Columns[0].Details, "host 6.12.1")
	assert.Contains(t, table.Columns[1].Details, "host 7.0")
}

func TestNeverRunUntilAReportSaysOtherwise(t *testing.T) {
	all := []string{"bare metal", "Intel hardware", "MSHV"}
	for name, test := range map[string]struct {
		edits []edit
		never []string
	}{
		"emulated Intel":  {[]edit{on("kvm", "GenuineIntel", reports.Emulated)}, all},
		"software CPU":    {[]edit{on("tcg", "GenuineIntel", reports.BareMetal)}, all},
		"all unavailable": {[]edit{on("mshv", "GenuineIntel", reports.BareMetal), unavailable}, all},
		"AMD hardware":    {[]edit{on("kvm", "AuthenticAMD", reports.BareMetal)}, []string{"Intel hardware", "MSHV"}},
		"nested MSHV":     {[]edit{on("mshv", "GenuineIntel", reports.Virtualized)}, []string{"bare metal"}},
	} {
		table := tableOf(t, save(t, test.edits...))
		assert.Equal(t, strings.Join(test.never, ", "), table.NeverRun, name)
		assert.Equal(t, slices.Contains(test.never, "MSHV"),
			strings.Contains(string(table.markdown()), "unit-tested against a model, never run on a hypervisor"), name)
	}
	assert.Equal(t, slices.Repeat([]string{"never run"}, 3), tableOf(t, save(t, unavailable)).words())
	another := save(t, on("mshv", "", reports.BareMetal), func(r *reports.Report) { r.Target.Name = "another" })
	assert.NotNil(t, tableOf(t, another).UnitTested, "another VMM's run says nothing of our backend")
}

func TestARequirementThatARunLacksIsNoResult(t *testing.T) {
	older := save(t, func(r *reports.Report) { r.Suite, r.Requirements, r.Cases = "v0", r.Requirements[:1], r.Cases[:1] })
	assert.Equal(t, []string{"fail emulated", "not in suite", "not in suite"}, tableOf(t, older, save(t)).words())
}

func TestANewRequirementKeepsItsPlace(t *testing.T) {
	older := save(t, func(r *reports.Report) {
		r.Suite, r.Requirements, r.Cases = "v0", slices.Delete(r.Requirements, 1, 2), slices.Delete(r.Cases, 1, 2)
	})
	assert.Equal(t, []string{"fail emulated", "not in suite", "unavailable"}, tableOf(t, older, save(t)).words())
}

func TestBadInputIsNamedAndDamagesNothing(t *testing.T) {
	good := save(t, shard(1, 2))
	dir := site(t, good)
	before := tree(t, dir)
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "bad.json")
		put(t, path, content)
		return path
	}
	for cause, bad := range map[string]string{
		"malformed JSON":                      file("{"),
		"too large":                           file(strings.Repeat(" ", 17<<20)),
		"schema 4 is newer":                   file(`{"schema": 4}`),
		"give each report once":               save(t, shard(1, 2)),
		"both have a result for gen/fresh-id": save(t),
		"cannot be merged":                    save(t, shard(2, 2), func(r *reports.Report) { r.Cases[0].ID = "gen/other" }),
	} {
		_, err := Write(t.Context(), dir, good, bad)
		require.ErrorContains(t, err, cause)
		require.ErrorContains(t, err, bad)
		assert.Equal(t, before, tree(t, dir), cause)
	}
	_, err := Write(t.Context(), dir, filepath.Join(dir, tableOf(t, good).Columns[0].run.folder))
	require.ErrorContains(t, err, "which the new matrix replaces")
}

func TestCellsShowBlameBasisAndLacks(t *testing.T) {
	table := tableOf(t, "../testdata/schema-2.json")
	assert.Equal(t, []string{
		"blocked by LIFE-5 emulated", "unsupported lacks feature", "unsupported lacks test control", "pass harness-provided emulated reported",
		"fail emulated", "unavailable lacks host", "partial emulated", "fail emulated",
	}, table.words())
	assert.Contains(t, string(table.markdown()), "#GEN-3) (by LIFE-5, emulated)")
	assert.NotContains(t, table.Columns[0].Details, "schema 1, no basis")
	assert.Contains(t, tableOf(t, "../testdata/schema-1.json").Columns[0].Details, "schema 1, no basis")
}

func TestAFailedSwapIsUndone(t *testing.T) {
	dir, staging := site(t, save(t)), t.TempDir()
	before := tree(t, dir)
	put(t, filepath.Join(staging, runsFolder, "new"), "the other entries are missing")
	require.Error(t, install(staging, dir))
	assert.Equal(t, before, tree(t, dir))
}

func TestOnlyTheReportsOwnLogsArePublished(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "outside.log")
	put(t, outside, "not for others")
	report := save(t, func(r *reports.Report) {
		r.Cases[0].Evidence.Files = []string{outside, "cases/link.log", "notes", "cases/page.html", "cases/long.log"}
	})
	require.NoError(t, os.Symlink(outside, filepath.Join(report, "cases/link.log")))
	put(t, filepath.Join(report, "notes"), "not for others")
	put(t, filepath.Join(report, "cases/page.html"), "<script>")
	put(t, filepath.Join(report, "cases/long.log"), "not for others"+strings.Repeat(".", maxFileSize))

	var logs []string
	for name, content := range tree(t, site(t, report)) {
		assert.NotContains(t, content, "not for others", name)
		if strings.Contains(name, "/logs-1/") && content != "" {
			logs = append(logs, filepath.Base(name))
		}
	}
	assert.ElementsMatch(t, []string{"page.html.txt", "long.log.txt"}, logs)
}

func TestWideMarkdownIsCutIntoTables(t *testing.T) {
	var paths []string
	for i := range 20 {
		paths = append(paths, save(t, func(r *reports.Report) { r.Target.Name = fmt.Sprint("<b>|", i) }))
	}
	markdown := string(tableOf(t, paths...).markdown())
	assert.Equal(t, 3, strings.Count(markdown, "| Requirement |"))
	_, tables, _ := strings.Cut(markdown, "## All results")
	assert.Equal(t, 20, strings.Count(tables, "#GEN-1)"))
	assert.NotContains(t, markdown, "<b>")
}
