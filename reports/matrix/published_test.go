package matrix

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports/internal/text"
)

var update = flag.Bool("update", false, "rewrite docs/matrix/matrix.md")

func TestEachPublishedFaultSaysWhomItHitsAndHowToAvoidIt(t *testing.T) {
	published, err := filepath.Glob("../published/*")
	require.NoError(t, err)
	for _, s := range tableOf(t, published...).Summaries {
		for _, f := range s.Faults {
			assert.NotContains(t, []string{f.Why, f.Hits, f.Avoid}, "", "%s: %s", s.Name, f.Title)
			assert.Equal(t, f.Intermittent, f.Rate != "", "%s: %s", s.Name, f.Title)
		}
	}
}

// The repository has only the site's Markdown, so its links lead to the published reports and not to their pages.
func TestThePublishedMatrixIsCurrent(t *testing.T) {
	const committed = "../../docs/matrix/matrix.md"
	published, err := filepath.Glob("../published/*")
	require.NoError(t, err)
	require.NotEmpty(t, published)
	want := tree(t, site(t, published...))[markdownFile]
	for _, source := range published {
		name := filepath.Base(source)
		want = regexp.MustCompile(`\(runs/`+text.Slug(name)+`/[^)]*\)`).ReplaceAllLiteralString(want, "(../../reports/published/"+name+")")
	}
	require.NotContains(t, want, "(runs/")
	if *update {
		require.NoError(t, os.WriteFile(committed, []byte(want), 0o644))
	}
	got, err := os.ReadFile(committed)
	require.NoError(t, err)
	if want != string(got) {
		t.Fatal("docs/matrix/matrix.md is stale; run `make matrix`")
	}
}
