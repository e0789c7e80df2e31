package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
)

const (
	schemaOneReport = "../../../reports/testdata/schema-1.json"
	schemaTwoReport = "../../../reports/testdata/schema-2.json"
)

// runAlone runs a command without the root, and returns the exit code that its error asks for.
func runAlone(command *cobra.Command, args ...string) (code int, output string) {
	var b strings.Builder
	command.SetOut(&b)
	command.SetErr(&b)
	command.SetArgs(append([]string{}, args...))
	code = int(exit.Of(command.Execute()))
	return code, b.String()
}

func TestDiffExitsOneOnlyForTheWorse(t *testing.T) {
	code, output := runAlone(diffCommand(), schemaOneReport, schemaOneReport)
	assert.Zero(t, code)
	assert.Equal(t, "No regressions and no lost coverage.\n", output)
	code, output = runAlone(diffCommand(), schemaOneReport, schemaTwoReport)
	assert.Equal(t, 1, code)
	assert.Contains(t, output, "GEN-3: not listed -> blocked by LIFE-5")
	assert.Contains(t, output, "has regressions and lost coverage")
}

func TestEveryBadReportIsNamed(t *testing.T) {
	dir := t.TempDir()
	cut, newer, out := filepath.Join(dir, "cut.json"), filepath.Join(dir, "newer.json"), filepath.Join(dir, "site")
	require.NoError(t, os.WriteFile(cut, []byte("{"), 0o600))
	require.NoError(t, os.WriteFile(newer, []byte(`{"schema": 7}`), 0o600))
	for command, args := range map[*cobra.Command][]string{diffCommand(): {cut, newer}, matrixCommand(): {cut, newer, "--out", out}} {
		code, output := runAlone(command, args...)
		assert.Equal(t, 2, code)
		assert.Contains(t, output, cut+": malformed JSON")
		assert.Contains(t, output, newer+": schema 7 is newer")
	}
	assert.NoDirExists(t, out)
}

func TestMatrixCommand(t *testing.T) {
	out := t.TempDir()
	code, output := runAlone(matrixCommand(), schemaOneReport, schemaTwoReport, "--out", out)
	assert.Zero(t, code, "a failed case is a result, not a failure of the command")
	assert.Contains(t, output, "warning: "+schemaTwoReport+": the adapter claims a capability that clonecheck does not know")
	assert.FileExists(t, filepath.Join(out, "index.html"))

	code, output = runAlone(matrixCommand(), schemaOneReport)
	assert.Equal(t, 2, code)
	assert.Contains(t, output, "name the folder")
	code, output = runAlone(matrixCommand(), "--out", out)
	assert.Equal(t, 2, code)
	assert.Contains(t, output, "name at least one report")
}
