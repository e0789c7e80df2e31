package suites_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites"
	"github.com/clonecheck/clonecheck/suites/internal/cpu"
	"github.com/clonecheck/clonecheck/suites/mutants"
)

var update = flag.Bool("update", false, "rewrite the generated parts of the docs")

func TestGeneratedDocsAreCurrent(t *testing.T) {
	for _, part := range []struct{ file, name, text string }{
		{"contract.md", "requirements", requirementsTable()},
		{"contract.md", "msrs", cpu.MSRTable()},
		{"contract.md", "bounds", boundsTable()},
		{"contract.md", "trust", trustTable()},
		{"other-vmms.md", "faults", publishedFaults(t)},
		{"coverage.md", "reproductions", reproductionsTable(reproductions)},
		{"coverage.md", "coverage", coverage()},
	} {
		path := "../docs/" + part.file
		page, err := os.ReadFile(path)
		require.NoError(t, err)
		begin, end := "<!-- generated: "+part.name+" -->\n", "<!-- end -->\n"
		before, rest, hasBegin := strings.Cut(string(page), begin)
		old, after, hasEnd := strings.Cut(rest, end)
		require.True(t, hasBegin && hasEnd, "%s lacks the markers of %q", path, part.name)
		if *update {
			require.NoError(t, os.WriteFile(path, []byte(before+begin+part.text+end+after), 0o644))
			continue
		}
		require.Equal(t, part.text, old, "%s is stale: run `go test ./suites -update`", path)
	}
}

// publishedFaults has a table for each published report with causes beside it, and insists on a cause for each failure.
func publishedFaults(t *testing.T) string {
	folders, err := filepath.Glob("../reports/published/*")
	require.NoError(t, err)
	// A VMM's usual lab comes before its others.
	slices.SortFunc(folders, func(a, b string) int {
		last := strings.NewReplacer("-intel-", "-~1", "-arm64-", "-~2")
		return cmp.Compare(last.Replace(a), last.Replace(b))
	})
	var text strings.Builder
	for _, folder := range folders {
		report, err := reports.Read(folder)
		require.NoError(t, err)
		causes, err := report.ReadCauses(folder)
		require.NoError(t, err)
		all, err := report.AllCauses(folder)
		require.NoError(t, err)
		for _, c := range report.Cases {
			explained := slices.ContainsFunc(all, func(cause reports.Cause) bool { return cause.Explains(c) })
			assert.Equal(t, c.Troubled() || len(c.Missed()) > 0, explained, "%s: a cause for %s", folder, c.ID)
		}
		if len(causes) > 0 {
			host := map[string]string{"GenuineIntel": ", further faults on Intel"}[report.Host.Vendor] + map[string]string{"arm64": ", further faults on arm64"}[report.Host.Arch()]
			fmt.Fprintf(&text, "\n### %s %s%s\n\n%s", report.Target.Name, report.Target.Version, host, faultsTable(t, causes))
		}
	}
	return text.String()
}

// faultsTable lists what today's suite raises, worst first. A cause without failures only explains its published report.
func faultsTable(t *testing.T, causes []reports.Cause) string {
	var faults, notes string
	for _, cause := range slices.SortedStableFunc(slices.Values(causes), func(a, b reports.Cause) int { return a.Severity.Compare(b.Severity) }) {
		assert.NotEmpty(t, cause.Severity, cause.Title)
		if len(cause.Failures) == 0 {
			continue
		}
		where := "`" + strings.Join(shownBy(t, cause), "`, `") + "`"
		if cause.Severity == reports.Note {
			notes += fmt.Sprintf("- %s, in %s. %s\n", cause.Name(), where, cause.Reason())
			continue
		}
		level := strings.Join(append([]string{"**" + string(cause.Severity) + "**"}, cause.Tags()...), ", ")
		faults += fmt.Sprintf("| %s | %s | %s | %s | %s |\n", cause.Title, level, where, cause.Seen, cause.Reason())
	}
	if notes != "" {
		notes = "\nNotes:\n\n" + notes
	}
	return "| Fault | Severity | Shown by | What was seen | Cause |\n|---|---|---|---|---|\n" + faults + notes
}

// shownBy returns the case of each of a cause's failures, or its requirement if it names no case.
func shownBy(t *testing.T, cause reports.Cause) (ids []string) {
	for _, failure := range cause.Failures {
		id := strings.TrimSuffix(strings.Fields(failure)[0], ":")
		isCase := slices.ContainsFunc(suites.All().Cases, func(c harness.Case) bool { return c.ID == id })
		assert.True(t, isCase || len(casesOf(id)) > 0, "%q names %s, which the suite lacks", cause.Title, id)
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func requirementsTable() string {
	var text strings.Builder
	text.WriteString("| ID | Level | Requirement |\n|---|---|---|\n")
	for _, r := range suites.All().Requirements {
		fmt.Fprintf(&text, "| %s | %s | %s |\n", r.ID, r.Level, r.Text)
	}
	return text.String()
}

func boundsTable() string {
	var text strings.Builder
	text.WriteString("| Bound | Hardware | Emulated | Meaning |\n|---|---|---|---|\n")
	for _, b := range suites.All().Bounds {
		fmt.Fprintf(&text, "| %s | %v | %v | %s |\n", b.Name, b.Hardware, b.Emulated, b.Meaning)
	}
	return text.String()
}

func trustTable() string {
	var text strings.Builder
	text.WriteString("| Requirement | Controls taken on trust |\n|---|---|\n")
	for _, r := range suites.All().Requirements {
		var controls []string
		for _, c := range casesOf(r.ID) {
			for _, need := range c.Needs {
				if need.IsTakenOnTrust() {
					controls = append(controls, "`"+string(need)+"`")
				}
			}
		}
		if slices.Sort(controls); len(controls) > 0 {
			fmt.Fprintf(&text, "| %s | %s |\n", r.ID, strings.Join(slices.Compact(controls), ", "))
		}
	}
	return text.String()
}

var linkKind = regexp.MustCompile(`/(pull|issues)/`)

func bugLink(link string) string {
	return fmt.Sprintf("[%s](https://github.com/%s)", strings.Replace(linkKind.ReplaceAllString(link, "#"), "/commit/", "@", 1), link)
}

func (r reproduction) isCaught() bool { return r.runs >= 5 && r.caught == r.runs }

func (r reproduction) words() string {
	if at := slices.IndexFunc(fieldBugs, func(bug fieldBug) bool { return bug.link == r.link }); at >= 0 {
		return cmp.Or(r.mistake, fieldBugs[at].mistake)
	}
	return r.mistake
}

func reproductionsTable(all []reproduction) string {
	var caught, missed []string
	for _, r := range all {
		row := fmt.Sprintf("| %s | %s | %s `%s` |", bugLink(r.link), r.words(), r.build.name, r.build.commit)
		if r.isCaught() {
			caught = append(caught, fmt.Sprintf("%s `%s` | %s | %d of %d |\n", row, r.caseID, r.requirement, r.caught, r.runs))
		} else {
			missed = append(missed, fmt.Sprintf("%s %d of %d | %s |\n", row, r.caught, r.runs, r.limit))
		}
	}
	similar := slices.DeleteFunc(slices.Clone(fieldBugs), func(bug fieldBug) bool {
		return slices.ContainsFunc(all, func(r reproduction) bool { return r.link == bug.link && r.isCaught() })
	})
	text := fmt.Sprintf("Reproduced and caught: %d. With only a similar mutant, and listed under their requirements below: %d.\n", len(caught), len(similar))
	if len(caught) > 0 {
		text += "\n| Bug | Mistake | Put back into | Caught by | Requirement | Runs caught |\n|---|---|---|---|---|---|\n" + strings.Join(caught, "")
	}
	if len(missed) > 0 {
		text += "\nThese were put back too, and do not count:\n\n| Bug | Mistake | Put back into | Runs caught | Why |\n|---|---|---|---|---|\n" + strings.Join(missed, "")
	}
	return text
}

func TestEachReproductionNamesItsCatchOrItsLimit(t *testing.T) {
	for _, r := range reproductions {
		assert.NotContains(t, []string{r.link, r.words(), r.build.name, r.build.commit}, "", r.link)
		if !r.isCaught() {
			assert.NotEmpty(t, r.limit, r.link)
			continue
		}
		assert.True(t, slices.ContainsFunc(suites.All().Cases, func(c harness.Case) bool { return c.ID == r.caseID }), "the case of %s", r.link)
		assert.NotEmpty(t, casesOf(r.requirement), "the requirement of %s", r.link)
	}
}

func TestOnlyABugThatEveryRunCaughtCountsAsReproduced(t *testing.T) {
	build := vmmBuild{"VMM", "abc"}
	text := reproductionsTable([]reproduction{
		{link: fieldBugs[0].link, build: build, caseID: "a/b", requirement: "A-1", caught: 5, runs: 5},
		{link: fieldBugs[1].link, build: build, caseID: "a/c", requirement: "A-1", caught: 4, runs: 5, limit: "It is rare."},
	})
	assert.Regexp(t, fmt.Sprintf(`^Reproduced and caught: 1\. .*: %d\.\n`, len(fieldBugs)-1), text)
	assert.Contains(t, text, fieldBugs[0].mistake+" | VMM `abc` | `a/b` | A-1 | 5 of 5 |\n\nThese were put back too")
	assert.Contains(t, text, "| 4 of 5 | It is rare. |")
}

func coverage() string {
	var text strings.Builder
	for _, r := range suites.All().Requirements {
		fmt.Fprintf(&text, "\n## %s: %s\n\n| Case | Checks that | Aimed at by |\n|---|---|---|\n", r.ID, r.Title)
		own := mutantsOf(r.ID)
		for _, c := range casesOf(r.ID) {
			var aiming []string
			for _, m := range mutants.All() {
				if slices.Contains(m.Aim, c.ID) {
					aiming = append(aiming, "`"+m.ID+"`")
				}
			}
			title := c.Title
			if c.HostFlag != "" {
				title += fmt.Sprintf(" (optional: needs `%s`)", c.HostFlag)
			} else if c.Optional {
				title += " (optional)"
			}
			fmt.Fprintf(&text, "| `%s` | %s | %s |\n", c.ID, title, strings.Join(aiming, ", "))
		}
		text.WriteString("\n| Mutant | Kind | Change | Also breaks |\n|---|---|---|---|\n")
		for _, m := range own {
			fmt.Fprintf(&text, "| `%s` | %s | %s | %s |\n", m.ID, cmp.Or(m.Kind, "fault"), m.Title, strings.Join(m.Also, ", "))
		}
		heading := "\nPublic bugs:\n\n"
		for _, bug := range fieldBugs {
			ours := slices.DeleteFunc(slices.Clone(bug.mutants), func(id string) bool {
				return !slices.ContainsFunc(own, func(m mutants.Mutant) bool { return m.ID == id })
			})
			if len(ours) == 0 {
				continue
			}
			proof := "Only a similar mutant"
			if slices.ContainsFunc(reproductions, func(r reproduction) bool { return r.link == bug.link && r.isCaught() }) {
				proof = "[Reproduced](#public-bugs-on-the-real-vmm); similar mutant"
			}
			line := fmt.Sprintf("- %s: %s. %s: `%s`. %s", bugLink(bug.link), bug.mistake, proof, strings.Join(ours, "`, `"), bug.limit)
			fmt.Fprint(&text, heading, strings.TrimSpace(line), "\n")
			heading = ""
		}
	}
	return text.String() + "\n"
}

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	link, heading, dropped := regexp.MustCompile(`\]\(([^):]+)\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w\- ]`)
	read := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(text)
	}
	pages, err := filepath.Glob("../docs/*.md")
	require.NoError(t, err)
	for _, page := range append(pages, "../README.md", "../CHANGELOG.md") {
		for _, found := range link.FindAllStringSubmatch(read(page), -1) {
			name, anchor, _ := strings.Cut(found[1], "#")
			target := filepath.Join(filepath.Dir(page), cmp.Or(name, filepath.Base(page)))
			_, err := os.Stat(target)
			require.NoError(t, err, page)
			if anchor == "" || filepath.Ext(target) != ".md" {
				continue
			}
			var anchors []string
			for _, title := range heading.FindAllStringSubmatch(read(target), -1) {
				anchors = append(anchors, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, anchor, "%s links to %s", page, found[1])
		}
	}
}
