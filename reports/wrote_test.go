package reports

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// released holds the four files as the last release wrote them.
const released = "testdata/released/runs/example-vmm-kvm-emulated-f77b992b11c3"

func TestWroteKnowsOurFiles(t *testing.T) {
	full, bare := t.TempDir(), t.TempDir()
	require.NoError(t, example(t).WriteAll(full, Policy{}))
	require.NoError(t, new(Report).WriteAll(bare, Policy{}))
	for _, dir := range []string{released, full, bare} {
		for _, name := range Files {
			assert.True(t, Wrote(filepath.Join(dir, name)), "%s in %s", name, dir)
		}
	}
}

func TestWroteKnowsNoOtherFile(t *testing.T) {
	ours := func(name string) string { return contentOf(t, released, name) }
	for name, contents := range map[string][]string{
		jsonFile:        {"", "null", `{"schema": 1, "tool": "clonecheck", "cases": []}`},
		junitFile:       {"", `<testsuites><testsuite name="clonecheck: mine"/></testsuites>`, strings.Replace(ours(junitFile), "</testsuites>", "<testsuite/></testsuites>", 1)},
		markdownFile:    {"", "## clonecheck: my notes\n", "Mine\n" + ours(markdownFile), ours(markdownFile) + "Mine\n"},
		htmlFile:        {"", "<!doctype html>\n<title>clonecheck: my notes</title>"},
		"baseline.json": {ours(jsonFile)},
	} {
		path := filepath.Join(t.TempDir(), name)
		assert.False(t, Wrote(path), "absent")
		for _, content := range contents {
			require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
			assert.False(t, Wrote(path), "%s: %.60q", name, content)
		}
	}
	dir := t.TempDir()
	target, err := filepath.Abs(filepath.Join(released, jsonFile))
	require.NoError(t, err)
	require.NoError(t, os.Symlink(target, filepath.Join(dir, jsonFile)))
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, junitFile), 0o600))
	require.NoError(t, os.Mkdir(filepath.Join(dir, htmlFile), 0o700))
	for _, name := range Files {
		assert.False(t, Wrote(filepath.Join(dir, name)), name)
	}
}
