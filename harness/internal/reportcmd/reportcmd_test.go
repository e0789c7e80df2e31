package reportcmd

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports"
)

// save writes a report whose requirement has one case for each outcome. A trailing * makes it harness-provided.
func save(t *testing.T, environment reports.Environment, outcomes string) string {
	t.Helper()
	r := reports.Report{
		Complete:     true,
		Target:       reports.Target{Name: "vmm", Backend: "kvm"},
		Host:         reports.Host{Environment: environment},
		Requirements: []reports.Requirement{{ID: "R-1", Level: reports.Core}},
	}
	for i, word := range strings.Fields(outcomes) {
		outcome, harness := strings.CutSuffix(word, "*")
		c := reports.Case{ID: "r/" + string(rune('a'+i)), Requirements: []string{"R-1"}, Outcome: reports.Outcome(outcome), Reason: "why\x1b"}
		if harness {
			c.ProvidedBy = reports.ByHarness
		}
		r.Cases = append(r.Cases, c)
	}
	dir := t.TempDir()
	require.NoError(t, r.WriteJSON(dir))
	return dir
}

func execute(command *cobra.Command, args ...string) (code int, output string) {
	var b strings.Builder
	command.SetOut(&b)
	command.SetErr(&b)
	command.SetArgs(append([]string{}, args...))
	var coded interface{ ExitCode() int }
	if err := command.Execute(); errors.As(err, &coded) {
		code = coded.ExitCode()
	} else if err != nil {
		code = 2
	}
	return code, b.String()
}

func TestDiff(t *testing.T) {
	for _, test := range []struct {
		before, after string
		code          int
		output        string
	}{
		{"pass fail", "pass fail", 0, "No regressions"},
		{"pass", "fail", 1, "Regressions:\n  R-1: pass -> fail\n  r/a: pass -> fail (why\\x1b)\n"},
		{"pass", "error", 1, "Regressions:\n  R-1: pass -> error\n"},
		{"fail", "fail fail", 1, "Regressions:\n  r/b: not listed -> fail"},
		{"pass", "unavailable", 1, "Lost coverage:\n  R-1: pass -> unavailable\n"},
		{"fail", "unsupported", 1, "Lost coverage:\n  R-1: fail -> unsupported\n"},
		{"fail", "error", 1, "Lost coverage:\n  R-1: fail -> error\n"},
		{"pass pass", "pass", 1, "Lost coverage:\n  r/b: pass -> not listed\n"},
		{"pass", "pass skipped", 1, "Lost coverage:\n  R-1: pass -> partial\n"},
		{"pass", "pass*", 1, "Lost coverage:\n  R-1: pass -> harness-provided pass\n"},
		{"fail", "pass", 0, "Improvements:\n  R-1: fail -> pass\n"},
		{"pass*", "pass", 0, "Improvements:\n"},
		{"skipped", "unavailable", 0, "Other changes:\n"},
	} {
		code, output := execute(Diff(), save(t, reports.BareMetal, test.before), save(t, reports.BareMetal, test.after))
		assert.Equal(t, test.code, code, "%+v", test)
		assert.Contains(t, output, test.output)
	}
}

func TestFallingBackToEmulationLosesCoverage(t *testing.T) {
	hardware, emulated := save(t, reports.BareMetal, "pass"), save(t, reports.Emulated, "pass")
	code, output := execute(Diff(), hardware, emulated)
	assert.Equal(t, 1, code)
	assert.Contains(t, output, "Lost coverage:\n  environment: bare-metal -> emulated\n")
	code, _ = execute(Diff(), emulated, hardware)
	assert.Zero(t, code)
}

func TestEveryBadReportIsNamed(t *testing.T) {
	dir := t.TempDir()
	cut, newer, out := filepath.Join(dir, "cut.json"), filepath.Join(dir, "newer.json"), filepath.Join(dir, "site")
	require.NoError(t, os.WriteFile(cut, []byte("{"), 0o600))
	require.NoError(t, os.WriteFile(newer, []byte(`{"schema": 7}`), 0o600))
	for command, args := range map[*cobra.Command][]string{Diff(): {cut, newer}, Matrix(): {cut, newer, "--out", out}} {
		code, output := execute(command, args...)
		assert.Equal(t, 2, code)
		assert.Contains(t, output, cut+": malformed JSON")
		assert.Contains(t, output, newer+": schema 7 is newer")
	}
	assert.NoDirExists(t, out)
}

func TestMatrix(t *testing.T) {
	report, out := save(t, reports.BareMetal, "fail skipped"), t.TempDir()
	code, output := execute(Matrix(), report, "--out", out)
	assert.Zero(t, code, "a failed case is a result, not a failure of the command")
	assert.Contains(t, output, "warning: "+report+": incomplete")
	assert.FileExists(t, filepath.Join(out, "index.html"))

	code, output = execute(Matrix(), report)
	assert.Equal(t, 2, code)
	assert.Contains(t, output, "name the folder")
	code, output = execute(Matrix(), "--out", out)
	assert.Equal(t, 2, code)
	assert.Contains(t, output, "name at least one report")
}
