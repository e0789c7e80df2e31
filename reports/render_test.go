package reports

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWriteAllWritesExactlyFiles(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, example(t).WriteAll(dir, Policy{}))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	assert.ElementsMatch(t, Files, names)
}

func TestTerminalText(t *testing.T) {
	r := example(t)
	assert.Equal(t, "FAIL        gen/fresh-id [GEN-1] (1.2 s): two clones share an ID", CaseLine(r.Cases[0]))
	assert.Equal(t, "PASS        clk/policy [CLK-1] (4.1 s, 2 of 2 runs passed, harness-provided)", CaseLine(r.Cases[1]))
	assert.Equal(t, "UNAVAILABLE cpu/profile [CPU-4]: needs a second CPU model", CaseLine(r.Cases[2]))
	assert.Equal(t, `    check:    the siblings differ
    expected: two IDs
    observed: 5eed twice
    see:      out/cases/gen-fresh-id/clone-1/console.log
    rerun:    clonecheck run --run '^gen/fresh-id$'
`, FailureDetail(r.Cases[0], "out"))
	for _, want := range []string{
		`GEN-1 +core +fail +0/1`, `CLK-1 +core +pass \(harness-provided\) +1/1`, `wall-clock +250 ms`,
		"host was emulated", "reference agent", "3 cases: 1 pass, 1 fail, 1 unavailable\n$",
	} {
		assert.Regexp(t, want, r.Summary())
	}
	assert.Contains(t, withOutcomes("unavailable").Summary(), "says nothing about the target")
}

func TestEveryFormatSaysWhatWasTested(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, example(t).WriteAll(dir, Policy{}))
	for _, name := range Files {
		for _, want := range []string{"v1.0.0", "example-vmm", "kvm", "Example CPU", "6.12.1", "6.12.2", "00ff", "emulated", "harness", "5eed twice"} {
			assert.Contains(t, contentOf(t, dir, name), want, name)
		}
	}
}

func TestEveryFormatShowsBlameBasisAndLacks(t *testing.T) {
	r, dir := mustRead(t, fixture), t.TempDir()
	require.NoError(t, r.WriteAll(dir, Policy{}))
	outputs := []string{r.Summary(), contentOf(t, dir, junitFile), contentOf(t, dir, markdownFile), contentOf(t, dir, htmlFile)}
	for _, output := range outputs {
		for _, want := range []string{
			"blocked", "by LIFE-5", "reported", "observed", "lacks feature", "lacks test control", "lacks host", "a skew below 8 ms", `entropy\\?_seed`,
		} {
			assert.Regexp(t, want, output)
		}
	}
	assert.Equal(t, "BLOCKED     gen/pause [GEN-3] (1.2 s, blocked by LIFE-5): the guest went silent", CaseLine(r.Cases[0]))
	assert.Contains(t, FailureDetail(r.Cases[0], ""), "check:    LIFE-5: the guest answers\n")
}

func TestJUnitShowsOnlyAPassAsPassed(t *testing.T) {
	suite := suiteOf(t, withOutcomes("pass fail error ? unsupported unavailable skipped"), Policy{})
	assert.Equal(t, []int{7, 1, 2, 3}, []int{suite.Tests, suite.Failures, suite.Errors, suite.Skipped})
	for i, c := range suite.Cases {
		assert.Equal(t, i == 0, c.Failure == nil && c.Error == nil && c.Skipped == nil, c.Name)
	}
}

// poison appends suffix to every string in v, but for the enumerations.
func poison(v reflect.Value, suffix string) {
	switch {
	case v.Type() == reflect.TypeFor[string]():
		v.SetString(v.String() + suffix)
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			poison(v.Index(i), suffix)
		}
	case v.Kind() == reflect.Struct && v.Type().PkgPath() != "time":
		for i := range v.NumField() {
			poison(v.Field(i), suffix)
		}
	}
}

func TestUntrustedTextStaysText(t *testing.T) {
	for _, path := range []string{oldFixture, fixture} {
		checkTextStaysText(t, mustRead(t, path))
	}
}

func checkTextStaysText(t *testing.T, r *Report) {
	t.Helper()
	dir := t.TempDir()
	poison(reflect.ValueOf(r).Elem(), "\x1b[2J\u009b\u202e\xff\x00\uffff\r\n# forged\n\"><script>]]>[[ATTACHMENT|/x]]")
	require.NoError(t, r.WriteAll(dir, Policy{}))
	_, reasons := r.ExitCode(Policy{})
	outputs := map[string]string{
		"terminal": CaseLine(r.Cases[0]) + FailureDetail(r.Cases[0], dir) + r.Summary() + strings.Join(reasons, "\n"),
	}
	for _, name := range []string{junitFile, markdownFile, htmlFile} {
		outputs[name] = contentOf(t, dir, name)
	}
	for name, output := range outputs {
		assert.True(t, utf8.ValidString(output), name)
		assert.False(t, strings.ContainsAny(output, "\x1b\u009b\u202e\x00\uffff\r"), name)
		assert.Contains(t, output, `\u202e`, name)
		if name != htmlFile {
			assert.NotContains(t, output, "\n# forged", name)
		}
	}
	assert.Equal(t, 1, strings.Count(outputs[htmlFile], "<script"), "only the page's own")
	assert.NotContains(t, outputs[junitFile], "[[ATTACHMENT|")
	require.NoError(t, xml.Unmarshal([]byte(outputs[junitFile]), new(struct{})))
	code := regexp.MustCompile("(?m)^    .*$|`[^`\n]*`")
	assert.NotContains(t, code.ReplaceAllString(outputs[markdownFile], ""), "<script")
}

func TestThePageLinksOnlyToFilesInItsFolder(t *testing.T) {
	r, parent := example(t), t.TempDir()
	dir, outside := filepath.Join(parent, "out"), filepath.Join(parent, "outside.log")
	require.NoError(t, os.Mkdir(dir, 0o700))
	for _, path := range []string{outside, filepath.Join(dir, "a b#.log"), filepath.Join(dir, "javascript:x")} {
		require.NoError(t, os.WriteFile(path, nil, 0o600))
	}
	require.NoError(t, os.Symlink(outside, filepath.Join(dir, "link.log")))
	r.Cases[0].Evidence.Files = []string{"a b#.log", "javascript:x", "../outside.log", outside, "link.log", "absent.log"}
	require.NoError(t, r.WriteAll(dir, Policy{}))
	assert.Equal(t, []string{`href="./a%20b%23.log"`, `href="./javascript:x"`},
		regexp.MustCompile(`href="[^#][^"]*"`).FindAllString(strings.ReplaceAll(contentOf(t, dir, htmlFile), Repository, "#"), -1))
	assert.NotContains(t, FailureDetail(r.Cases[0], dir), "outside.log")
}

func TestTheJobSummaryStaysWithinGitHubsLimit(t *testing.T) {
	r := withOutcomes(strings.Repeat("fail ", 100))
	for i := range r.Cases {
		for range 20 {
			r.Cases[i].Evidence.Checks = append(r.Cases[i].Evidence.Checks, Check{Observed: strings.Repeat("x", 1000)})
		}
	}
	summary := string(r.markdown())
	assert.Less(t, len(summary), 1<<20)
	assert.Contains(t, summary, "### fail: r/99\n")
}
