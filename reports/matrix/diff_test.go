package matrix

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports"
)

// sketch writes a report whose requirement R-1 has one case for each word. A word is an outcome, and after a
// colon a check's source, a lack, or "harness".
func sketch(t *testing.T, environment reports.Environment, words string) string {
	t.Helper()
	r := reports.Report{
		Complete:     true,
		Target:       reports.Target{Name: "vmm", Backend: "kvm"},
		Host:         reports.Host{Environment: environment},
		Requirements: []reports.Requirement{{ID: "R-1", Level: reports.Core}, {ID: "L-1", Level: reports.Core}},
	}
	for i, word := range strings.Fields(words) {
		outcome, detail, _ := strings.Cut(word, ":")
		c := reports.Case{ID: "r/" + string(rune('a'+i)), Requirements: []string{"R-1"}, Outcome: reports.Outcome(outcome), Reason: "why\x1b"}
		switch detail {
		case "harness":
			c.ProvidedBy = reports.ByHarness
		case "guest", "adapter":
			c.Evidence.Checks = []reports.Check{{Requirement: "R-1", Source: reports.Source(detail), Held: true}}
		default:
			c.Lacks = reports.Lack(detail)
		}
		if c.Outcome == reports.Blocked {
			c.BlockedBy = "L-1"
		}
		r.Cases = append(r.Cases, c)
	}
	dir := t.TempDir()
	require.NoError(t, r.WriteJSON(dir))
	return dir
}

func diff(t *testing.T, before, after string) Changes {
	t.Helper()
	changes, err := Diff(t.Context(), before, after, reports.Minor)
	require.NoError(t, err)
	return changes
}

func TestDiff(t *testing.T) {
	for _, test := range [][3]string{
		{"pass fail", "pass fail", "No regressions"},
		{"pass", "fail", "Regressions:\n  R-1: pass -> fail\n  r/a: pass -> fail (why\\x1b)\n"},
		{"pass", "error", "Regressions:\n  R-1: pass -> error\n"},
		{"pass", "blocked", "Regressions:\n  R-1: pass -> blocked by L-1\n  r/a: pass -> blocked by L-1 (why"},
		{"blocked", "fail", "Regressions:\n  R-1: blocked by L-1 -> fail\n"},
		{"fail", "fail fail", "Regressions:\n  r/b: not listed -> fail"},
		{"pass", "unavailable:host", "Lost coverage:\n  R-1: pass -> unavailable, lacks host\n"},
		{"fail", "unsupported", "Lost coverage:\n  R-1: fail -> unsupported\n"},
		{"fail", "error", "Lost coverage:\n  R-1: fail -> error\n"},
		{"fail", "blocked", "Lost coverage:\n  R-1: fail -> blocked by L-1\n"},
		{"pass pass", "pass", "Lost coverage:\n  r/b: pass -> not listed\n"},
		{"pass", "pass skipped", "Lost coverage:\n  R-1: pass -> partial\n"},
		{"pass", "pass:harness", "Lost coverage:\n  R-1: pass -> harness-provided pass\n"},
		{"pass:guest", "pass:adapter", "Lost coverage:\n  R-1: observed pass -> reported pass\n"},
		{"pass", "pass:adapter", "No regressions"},
		{"unsupported", "unsupported:feature", "No regressions"},
		{"blocked", "blocked", "No regressions"},
		{"fail", "pass", "Improvements:\n  R-1: fail -> pass\n"},
		{"blocked", "pass", "Improvements:\n"},
		{"pass:harness", "pass", "Improvements:\n"},
		{"pass:adapter", "pass:guest", "Improvements:\n"},
		{"skipped", "unavailable", "Other changes:\n"},
		{"unsupported:control", "unsupported:feature", "Other changes:\n  R-1: unsupported, lacks test control -> unsupported, lacks feature\n"},
	} {
		changes := diff(t, sketch(t, reports.BareMetal, test[0]), sketch(t, reports.BareMetal, test[1]))
		assert.True(t, strings.HasPrefix(changes.String(), test[2]), "%q:\n%s", test, changes)
		assert.Equal(t, strings.HasPrefix(test[2], "Regressions") || strings.HasPrefix(test[2], "Lost"), changes.Worse() != "", "%q", test)
	}
}

func TestFallingBackToEmulationLosesCoverage(t *testing.T) {
	hardware, emulated := sketch(t, reports.BareMetal, "pass"), sketch(t, reports.Emulated, "pass")
	assert.Contains(t, diff(t, hardware, emulated).String(), "Lost coverage:\n  environment: bare-metal -> emulated\n")
	assert.Empty(t, diff(t, emulated, hardware).Worse())
}

func TestDiffComparesAcrossSchemas(t *testing.T) {
	changes := diff(t, "../testdata/schema-1.json", "../testdata/schema-2.json").String()
	assert.Contains(t, changes, "report schema: 1 -> 2")
	assert.Contains(t, changes, "unknown capabilities: none -> entropy_seed")
	assert.NotContains(t, changes, "CPU-4", "it is unavailable in both")
}

// stored is a report of Firecracker from before checks had subjects.
const stored = "../testdata/without-subjects"

// losing writes that report as if Firecracker had lost these MSRs.
func losing(t *testing.T, msrs ...string) string {
	t.Helper()
	r, err := reports.Read(stored)
	require.NoError(t, err)
	c := &r.Cases[slices.IndexFunc(r.Cases, func(c reports.Case) bool { return c.ID == "cpu/system-state" })]
	for i := range c.Evidence.Checks {
		c.Evidence.Checks[i].Subjects, c.Evidence.Checks[i].Observed = msrs, strings.Join(msrs, " is gone; ")+" is gone"
	}
	r.Target.Binary, r.Target.Settings = "sha256:1", `{"args":["--enable-pci"]}`
	dir := t.TempDir()
	require.NoError(t, r.WriteJSON(dir))
	return dir
}

func TestDiffComparesWhatFailedInACase(t *testing.T) {
	const hsave, deCfg, sysenter = "MSR 0xc0010117", "MSR 0xc0011029", "MSR 0x174"
	for _, before := range []string{stored, losing(t, hsave, deCfg)} {
		assert.NotContains(t, diff(t, before, losing(t, hsave, deCfg)).String(), "cpu/system-state")

		worse := diff(t, before, losing(t, sysenter, hsave, deCfg))
		assert.Equal(t, "regressions", worse.Worse())
		assert.Contains(t, worse.String(), "Regressions:\n  cpu/system-state: newly fails CPU-1: MSR 0x174\n\n")

		better := diff(t, before, losing(t, deCfg))
		assert.Empty(t, better.Worse())
		assert.Contains(t, better.String(), "Improvements:\n  cpu/system-state: no longer fails CPU-1: MSR 0xc0010117\n\n")
	}
}

func TestDiffShowsAnotherBinaryAndOtherSettings(t *testing.T) {
	assert.Contains(t, diff(t, stored, losing(t, "DR0")).String(), "Setup:\n  VMM binary: none -> sha256:1\n"+`  VMM settings: none -> {"args":["--enable-pci"]}`)
}

func TestDiffReadsNoCauses(t *testing.T) {
	dir := sketch(t, reports.BareMetal, "pass")
	require.NoError(t, os.WriteFile(filepath.Join(dir, reports.CausesFile), []byte("["), 0o600))
	assert.Empty(t, diff(t, dir, dir).Worse())
}

// weighed writes a report with one case, which missed a check for each word, SUBJECT=SEVERITY. The word "cut" ends it early.
func weighed(t *testing.T, words string) string {
	t.Helper()
	c := reports.Case{ID: "r/a", Requirements: []string{"R-1"}, Outcome: reports.Pass}
	c.Evidence.Checks = []reports.Check{{Requirement: "R-1", Held: true}}
	for word := range strings.FieldsSeq(words) {
		subject, severity, _ := strings.Cut(word, "=")
		check := reports.Check{Requirement: "R-1", Subjects: []string{subject}, Severity: reports.Severity(severity)}
		if word == "cut" {
			c.BlockedBy = "R-1"
		} else if c.Evidence.Checks = append(c.Evidence.Checks, check); check.Fails() {
			c.Outcome = reports.Fail
		}
	}
	r := reports.Report{
		Complete: true, Target: reports.Target{Name: "vmm"}, Host: reports.Host{Environment: reports.BareMetal},
		Requirements: []reports.Requirement{{ID: "R-1", Level: reports.Core}}, Cases: []reports.Case{c},
	}
	dir := t.TempDir()
	require.NoError(t, r.WriteJSON(dir))
	return dir
}

func TestDiffWeighsWhatChanged(t *testing.T) {
	for _, test := range [][4]string{
		{"x=minor", "x=major", "minor", "Regressions:\n  r/a: R-1: x: minor -> major\n\n"},
		{"x=minor y=critical", "x=major y=critical", "critical", "Worse, but below --fail-on:\n  r/a: R-1: x: minor -> major\n\nNo regressions"},
		{"x=major", "x=minor", "minor", "Improvements:\n  r/a: R-1: x: major -> minor\n"},
		{"x=major y=minor", "y=minor", "minor", "Improvements:\n  r/a: no longer fails R-1: x (major)\n"},
		{"x=major", "x=major y=minor", "minor", "Regressions:\n  r/a: newly fails R-1: y (minor)\n"},
		{"x=note", "x=minor", "minor", "Regressions:\n  R-1: pass -> fail, minor\n"},
		{"", "x=note", "minor", "Worse, but below --fail-on:\n  r/a: has a new note on R-1: x\n"},
		{"", "x=note", "note", "Regressions:\n  r/a: has a new note on R-1: x\n"},
		{"x=note", "", "note", "Improvements:\n  r/a: no longer has a note on R-1: x\n"},
		{"", "x=minor", "major", "Worse, but below --fail-on:\n"},
		{"", "x=minor cut", "major", "Regressions:\n  r/a: pass -> fail, minor\n"},
		{"x=minor cut", "y=minor cut", "major", "Regressions:\n  r/a: newly fails R-1: y (minor)\n"},
		{"x=", "x=critical", "minor", "No regressions"},
		{"x= y=", "x=critical y=note", "minor", "Other changes:\n  r/a: R-1: y is now only a note\n"},
		{"", "x=", "critical", "Regressions:\n"},
	} {
		changes, err := Diff(t.Context(), weighed(t, test[0]), weighed(t, test[1]), reports.Severity(test[2]))
		require.NoError(t, err)
		assert.True(t, strings.HasPrefix(changes.String(), test[3]), "%q:\n%s", test, changes)
		assert.Equal(t, strings.HasPrefix(test[3], "Regressions"), changes.Worse() != "", "%q", test)
	}
}

func TestTheMatrixShowsSeveritiesOnlyWhereAReportHasThem(t *testing.T) {
	assert.Regexp(t, `(?s)\| major \| .{0,4}R-1 fails.*\*\*FAIL\*\*\]\S+ \(major, hardware\).*runs, but wrongly`, tree(t, site(t, weighed(t, "x=major")))[markdownFile])
	assert.NotRegexp(t, "critical|major|minor", tree(t, site(t, stored))[markdownFile])
}
