package matrix

import (
	"context"
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports"
)

func TestFiftyColumnsInABrowser(t *testing.T) {
	var paths []string
	for i := range 50 {
		environment := []reports.Environment{reports.BareMetal, reports.Virtualized, reports.Emulated}[i%3]
		paths = append(paths, save(t, on("kvm", "GenuineIntel", environment), func(r *reports.Report) {
			r.Target.Version = fmt.Sprintf("%d.0-g0123456789abcdef0123456789", i)
			r.Host.CPU = "<img src=x> Example 9000 64-Core Processor"
			r.Cases[0].Reason = "<script>1</script>" + strings.Repeat("f", 200)
			for j := range 30 {
				r.Requirements = append(r.Requirements, reports.Requirement{ID: fmt.Sprint("ROW-", j), Level: reports.Core})
			}
		}))
	}
	var seen struct {
		Error, Target, Context, Log                        string
		Columns, Clipped, Injected, DeadAnchors            int
		HiddenStops, HiddenOnAPhone                        int
		MatrixSpills, ReportSpills, Scrolled, HeadingsStay bool
		BackKeepsPlace                                     bool
		Shapes                                             []string
		Bars                                               []int
		PlotWidth                                          float64
	}
	visit(t, site(t, paths...), "probe.html", &seen)
	require.Empty(t, seen.Error)

	assert.Equal(t, 50, seen.Columns)
	assert.Zero(t, seen.Clipped, "cells whose text does not fit")
	assert.False(t, seen.MatrixSpills, "the matrix fits a phone")
	assert.Zero(t, seen.HiddenOnAPhone, "titles and column names that a phone does not show")
	assert.Zero(t, seen.HiddenStops, "links that have the focus behind a pinned heading")
	assert.True(t, seen.BackKeepsPlace)
	assert.Regexp(t, `(?s)clonecheck .* on kvm.*(emulated|virtualized|bare-metal).*Matrix`, seen.Context, "what stays in view after a link")
	assert.True(t, seen.Scrolled)
	assert.True(t, seen.HeadingsStay, "headings stay in view in the far corner")
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(seen.Shapes))), 6, "each kind of cell has its own shape")
	assert.Zero(t, seen.Injected, "elements made from a report's text")
	assert.Contains(t, seen.Target, "gen/fresh-id", "a cell leads to its requirement's cases")
	assert.Contains(t, seen.Target, "observed 5eed twice", "a cell leads to its reason")
	assert.Zero(t, seen.DeadAnchors)
	assert.Equal(t, []int{25, 75, 10}, seen.Bars, "the phases are drawn to scale")
	assert.Greater(t, seen.PlotWidth, 200.0)
	assert.False(t, seen.ReportSpills, "the report fits a phone")
	assert.Contains(t, seen.Log, "console of shard")
}

func TestAReaderChoosesComparesAndCopies(t *testing.T) {
	published, err := filepath.Glob("../published/*")
	require.NoError(t, err)
	var seen struct {
		Error, Row, Copied          string
		AnswerOnFirstScreen, Spills bool
		TablesAtFirst               int
		Chosen, Differences         []string
		WithoutScripts              struct{ Tables, Menus int }
	}
	visit(t, site(t, published...), "choose.html", &seen)
	require.Empty(t, seen.Error)
	assert.True(t, seen.AnswerOnFirstScreen)
	assert.False(t, seen.Spills, "the page fits a desktop and a phone")
	assert.Equal(t, 1, seen.TablesAtFirst)
	assert.Equal(t, []string{"arm64, emulated"}, seen.Chosen)
	differences := strings.Join(seen.Differences, "\n")
	assert.Regexp(t, `(?s)LIFE-2.*overwrites a running clone.*A short write`, differences, "both fail, for different reasons")
	assert.NotContains(t, differences, "CLK-2", "both pass")
	assert.Equal(t, "arm64-emulated/LIFE-2", seen.Row)
	assert.Regexp(t, `(?s)^firecracker .*life/write-faults.*go install .*VMM: firecracker.*commit`, seen.Copied)
	assert.Greater(t, seen.WithoutScripts.Tables, 2)
	assert.Zero(t, seen.WithoutScripts.Menus)
}

// visit serves a site with a page of testdata, and decodes what that page prints.
func visit(t *testing.T, site, probe string, seen any) {
	t.Helper()
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServer(http.Dir(site)))
	mux.Handle("/"+probe, http.FileServer(http.Dir("testdata")))
	server := httptest.NewServer(mux)
	defer server.Close()
	printed := regexp.MustCompile(`<pre id="seen">(.+)</pre>`).FindStringSubmatch(browse(t, server.URL+"/"+probe))
	require.NotNil(t, printed, "the probe did not finish")
	require.NoError(t, json.Unmarshal([]byte(html.UnescapeString(printed[1])), seen))
}

// browse returns a page's DOM once its scripts have settled.
func browse(t *testing.T, url string) string {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	require.NoError(t, err, "this test needs chromium on PATH: on Debian, run 'apt-get install chromium'")
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + t.TempDir(), "--virtual-time-budget=60000", "--dump-dom",
	}
	if os.Geteuid() == 0 {
		// Chromium does not start as root with its sandbox.
		args = append(args, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	var complaints strings.Builder
	command := exec.CommandContext(ctx, chromium, append(args, url)...)
	command.Stderr = &complaints
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = 30 * time.Second
	dom, err := command.Output()
	require.NoError(t, err, complaints.String())
	return string(dom)
}
