// Package e2e_test runs the built program as its users do, and makes things go wrong around it.
package e2e_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/clonecheck/clonecheck/harness/internal/cli" // A change to it must void cached results.
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/reports"
)

const mainPackage = "github.com/clonecheck/clonecheck/harness/cmd/clonecheck"

var (
	clonecheck  string
	guestKernel *kernel.Kernel
)

func TestMain(m *testing.M) {
	lab.Main()
	dir, err := os.MkdirTemp("", "clonecheck-e2e-")
	if err == nil {
		defer os.RemoveAll(dir)
		clonecheck = filepath.Join(dir, "clonecheck")
		build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", clonecheck, mainPackage)
		build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
		err = build.Run()
	}
	if err == nil {
		options := kernel.Options{Path: os.Getenv("CLONECHECK_KERNEL"), Fetch: true, Progress: os.Stderr}
		guestKernel, err = kernel.Find(context.Background(), options)
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}

// site is an empty working folder, with an output folder and a TMPDIR of its own.
type site struct {
	*testing.T
	dir, out, temp string
	// prefix is a command that runs its arguments.
	prefix []string
	env    []string
}

func newSite(t *testing.T) *site {
	// The name of a test would make the path of an adapter's socket too long.
	dir, err := os.MkdirTemp("", "e2e")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	s := &site{T: t, dir: dir, out: filepath.Join(dir, "out"), temp: filepath.Join(dir, "tmp")}
	require.NoError(t, os.Mkdir(s.temp, 0o755))
	return s
}

func (s *site) write(name, content string) string {
	path := filepath.Join(s.dir, name)
	require.NoError(s, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(s, os.WriteFile(path, []byte(content), 0o755))
	return path
}

// withMounts has later runs see what a script mounts, in a namespace of their own.
func (s *site) withMounts(script string) {
	if said, err := exec.Command("unshare", "-rm", "true").CombinedOutput(); err != nil {
		s.Skipf("this host allows no private mount namespace: %v: %s", err, said)
	}
	s.prefix = []string{"unshare", "-rm", "sh", "-ec", script + `; exec "$@"`, "sh"}
}

// running is a command in progress.
type running struct {
	*site
	cmd    *exec.Cmd
	stdout *bufio.Scanner
	shown  strings.Builder
	stderr bytes.Buffer
}

func (s *site) start(arguments ...string) *running { return s.startCommand("run", arguments...) }

func (s *site) startCommand(name string, arguments ...string) *running {
	ctx, cancel := context.WithTimeout(s.Context(), 10*time.Minute)
	s.Cleanup(cancel)
	command := append(append(s.prefix, clonecheck, name, "--kernel", guestKernel.Image), arguments...)
	r := &running{site: s, cmd: exec.CommandContext(ctx, command[0], command[1:]...)}
	r.cmd.Dir, r.cmd.Stderr = s.dir, &r.stderr
	r.cmd.Env = append(append(os.Environ(), "TMPDIR="+s.temp), s.env...)
	r.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdout, err := r.cmd.StdoutPipe()
	require.NoError(s, err)
	r.stdout = bufio.NewScanner(stdout)
	require.NoError(s, r.cmd.Start())
	return r
}

// shows reads the output up to a line that has the text, and says whether there was one.
func (r *running) shows(text string) bool {
	for r.stdout.Scan() {
		fmt.Fprintln(&r.shown, r.stdout.Text())
		if strings.Contains(r.stdout.Text(), text) {
			return true
		}
	}
	return false
}

func (r *running) await(text string) {
	if !r.shows(text) {
		r.wait()
		require.FailNow(r, "the run ended early", "no %q in:\n%s%s", text, &r.shown, &r.stderr)
	}
}

// wait returns the exit code, which is -1 after a fatal signal.
func (r *running) wait() int {
	r.shows("\n")
	if err := r.cmd.Wait(); !errors.As(err, new(*exec.ExitError)) {
		require.NoError(r, err)
	}
	assert.NotContains(r, r.shown.String()+r.stderr.String(), "goroutine ", "a stack trace")
	return r.cmd.ProcessState.ExitCode()
}

// refuses requires the exit code, and one message that has all the words.
func (r *running) refuses(code int, words ...string) {
	r.Helper()
	assert.Equal(r, code, r.wait(), "%s%s", &r.shown, &r.stderr)
	assert.Equal(r, 1, strings.Count("\n"+r.stderr.String(), "\nclonecheck: "), "messages in %q", &r.stderr)
	for _, word := range words {
		assert.Contains(r, r.stderr.String(), word)
	}
}

// interrupt is Ctrl-C, which a terminal sends to the whole process group.
func (r *running) interrupt() { require.NoError(r, syscall.Kill(-r.cmd.Process.Pid, syscall.SIGINT)) }

// child returns the run's one child process whose name starts so.
func (r *running) child(name string) int {
	processes, err := procfs.AllProcs()
	require.NoError(r, err)
	var found []int
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && stat.PPID == r.cmd.Process.Pid && strings.HasPrefix(stat.Comm, name) {
			found = append(found, stat.PID)
		}
	}
	require.Len(r, found, 1)
	return found[0]
}

func gone(pid int) bool {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return true
	}
	stat, err := process.Stat()
	return err != nil || stat.State == "Z"
}

func (s *site) report() *reports.Report {
	report, err := reports.Read(filepath.Join(s.out, "report.json"))
	require.NoError(s, err)
	return report
}

func (s *site) result(caseID string) reports.Case {
	for _, c := range s.report().Cases {
		if c.ID == caseID {
			return c
		}
	}
	require.FailNow(s, "the report lacks a case", caseID)
	return reports.Case{}
}

func (s *site) scratch() []string {
	return names(s.T, s.temp)
}
