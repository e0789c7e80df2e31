package e2e_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports"
)

// contents returns each file below dir by its relative name.
func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(text)
		return err
	}))
	return files
}

func (s *site) hasEveryReport() {
	for _, file := range reports.Files {
		assert.FileExists(s, filepath.Join(s.out, file))
	}
}

func TestTheUsersOwnFilesAreNeverReplaced(t *testing.T) {
	for file, command := range map[string]string{
		"report.json": "run", "junit.xml": "run", "summary.md": "run", "report.html": "run", "cases/mine.txt": "run",
		"bench.json": "bench", "selftest.json": "selftest",
	} {
		s := newSite(t)
		s.write("out/"+file, `{"mine": true}`)
		s.startCommand(command, "--out", "out").refuses(2, "did not make", strings.Split(file, "/")[0])
		assert.Equal(t, map[string]string{file: `{"mine": true}`}, contents(t, s.out))
	}
}

func TestCommandsShareAFolder(t *testing.T) {
	s := newSite(t)
	s.start("--target", s.adapter("echo complaint >&2; "+refuseBoot), "--run", first).wait()
	ofTheRun := contents(t, s.out)
	require.Contains(t, ofTheRun, "cases/gen-fresh-id/adapter.log")
	s.startCommand("bench", "--out", "out", "--target", "firecracker", "--vmm-path", "./absent").refuses(3)
	s.env = []string{"PATH=" + s.dir}
	s.startCommand("selftest", "--out", "out", "--lab", "always").refuses(2, "qemu-system-x86_64")
	assert.Subset(t, contents(t, s.out), ofTheRun)
}

func TestARunThatCannotBeginLeavesNoOldReport(t *testing.T) {
	s := newSite(t)
	target := s.adapter(refuseBoot)
	s.start("--target", target, "--run", first).wait()
	s.hasEveryReport()
	s.env = []string{"TMPDIR=" + filepath.Join(s.dir, "absent")}
	s.start("--target", target, "--run", first).refuses(2, "TMPDIR")
	assert.Equal(t, []string{"cases"}, names(t, s.out))
}

// timeout(1) signals its child, and then its whole group.
func TestASignalThatComesTwiceCostsNoReport(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		s := newSite(t)
		r := s.start("--target", s.adapter(hangInBoot), "--run", first)
		s.hung()
		require.NoError(t, r.cmd.Process.Signal(signal))
		time.Sleep(100 * time.Millisecond) // Two signals at one time would merge.
		require.NoError(t, syscall.Kill(-r.cmd.Process.Pid, signal))
		r.refuses(2, "interrupted")
		s.hasEveryReport()
	}
}

func TestAClosedStandardOutputCostsNoReport(t *testing.T) {
	s := newSite(t)
	reader, stdout, err := os.Pipe()
	require.NoError(t, err)
	defer stdout.Close()
	require.NoError(t, reader.Close())
	p := command(t, "run", "--kernel", guestKernel.Image, "--target", s.adapter(refuseBoot), "--out", s.out)
	p.Stdout = stdout
	assert.Contains(t, p.start().exits(2), "standard output was closed")
	s.hasEveryReport()
}

func TestPatternsAddUp(t *testing.T) {
	s := newSite(t)
	s.start("--target", s.adapter(refuseBoot), "--run", first, "--run", second+"|"+third+"|"+fourth, "--skip", third, "--skip", fourth).wait()
	for id, selected := range map[string]bool{first: true, second: true, third: false, fourth: false} {
		assert.Equal(t, selected, s.result(id).Outcome != reports.Skipped, id)
	}
}

func TestALongAndOddTMPDIR(t *testing.T) {
	s := newSite(t)
	s.temp = filepath.Join(s.dir, "a, b [1]"+strings.Repeat("l", 150))
	require.NoError(t, os.Mkdir(s.temp, 0o755))
	s.start("--target", "qemu", "--run", first).passes(first)
	assert.NotEmpty(t, s.result(first).Evidence.Files)
}

func TestVerboseShowsCallsAndNoSeed(t *testing.T) {
	const seeded = "ent/fresh-seed"
	s := newSite(t)
	r := s.start("--verbose", "--run", "^"+seeded+"$")
	r.passes(seeded)
	log := r.stderr.String()
	for _, call := range []string{`worker.* method=case`, `adapter.* method=restore`, `probe.* op\w*=\w+`} {
		assert.Regexp(t, call, log)
	}
	assert.NotRegexp(t, `[[:alnum:]+/]{40}|(\d+[ ,]+){16}`, log, "32 bytes in some encoding")
}

func TestAMissingCoreFeatureFailsUntilItIsListed(t *testing.T) {
	s := newSite(t)
	// The adapter has no repair. The first case needs none.
	arguments := []string{"--target", "exec:" + inCheckout(t, pythonAdapter), "--run", first + "|clk/wall-clock"}
	assert.Equal(t, 1, s.start(append(arguments, "--write-known-failing", "known.txt")...).wait())
	s.start(append(arguments, "--known-failing", "known.txt", "--write-known-failing", "known.txt")...).passes(first)

	list := contents(t, s.dir)["known.txt"]
	assert.Equal(t, 3, s.start("--target", "firecracker", "--vmm-path", "absent", "--write-known-failing", "known.txt").wait())
	assert.Equal(t, list, contents(t, s.dir)["known.txt"], "a run without a result leaves the list alone")
	s.start(append(arguments, "--known-failing", s.write("typo.txt", "GEN-1\ngen/fresh-di\n"))...).refuses(2, "line 2: gen/fresh-di names no case")

	edited := s.write("known.txt", contents(t, s.dir)["known.txt"]+"# Mended in the next release.\n")
	s.start(append(arguments, "--write-known-failing", edited)...).refuses(2, "edited since")
	s.start(append(arguments, "--write-known-failing", "absent/known.txt")...).refuses(2, "cannot write to absent")
}
