package e2e_test

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/reports"
)

// startInLab confines the run to one core, where it uses one lab and so takes the cases in order.
func (s *site) startInLab(cases ...string) *running {
	var allowed unix.CPUSet
	require.NoError(s, unix.SchedGetaffinity(0, &allowed))
	core := 0
	for !allowed.IsSet(core) {
		core++
	}
	s.prefix = []string{"taskset", "-c", strconv.Itoa(core)}
	return s.start("--lab", "always", "--run", "^("+strings.Join(cases, "|")+")$")
}

func TestAKilledLabCostsOneCaseAndCtrlCKeepsTheRest(t *testing.T) {
	s := newSite(t)
	r := s.startInLab(first, second, third, fourth)
	r.await(first)
	require.NoError(t, syscall.Kill(r.child("qemu"), syscall.SIGKILL))
	r.await(third)
	qemu := r.child("qemu")
	r.interrupt()
	r.refuses(2, "interrupted")

	assert.True(t, gone(qemu))
	assert.Empty(t, s.scratch())
	for id, want := range map[string]reports.Outcome{first: reports.Pass, second: reports.Error, third: reports.Pass, fourth: reports.Skipped} {
		assert.Equal(t, want, s.result(id).Outcome, "%s: %s", id, s.result(id).Reason)
	}
	assert.Contains(t, s.result(second).Reason, "lab")
	assert.Equal(t, reports.Emulated, s.report().Host.Environment)
}

func TestSIGKILLLeavesNoQEMUAndKeepsWhatFinished(t *testing.T) {
	s := newSite(t)
	r := s.startInLab(third, fourth)
	r.await(third)
	qemu := r.child("qemu")
	require.NoError(t, r.cmd.Process.Kill())
	r.wait()

	assert.Eventually(t, func() bool { return gone(qemu) }, 30*time.Second, 50*time.Millisecond)
	assert.Equal(t, reports.Pass, s.result(third).Outcome, s.result(third).Reason)
	assert.Equal(t, reports.Skipped, s.result(fourth).Outcome)
}

func TestOneCaseRunAgainReusesItsLabUntilAnInputChanges(t *testing.T) {
	s := newSite(t)
	carried := s.write("carried", "#!/bin/sh\n# one\n")
	reuses := func(flags ...string) bool {
		r := s.start(append(flags, "--lab", "always", "--lab-carry", carried, "--run", "^vp/no-target$")...)
		require.Zero(t, r.wait(), "%s%s", &r.shown, &r.stderr)
		reused := strings.Contains(r.stderr.String(), "Reusing the lab")
		assert.Equal(t, reused, strings.Contains(strings.Join(s.result("vp/no-target").Evidence.Notes, ""), "from an earlier run"))
		return reused
	}
	assert.False(t, reuses())
	assert.True(t, reuses())
	assert.False(t, reuses("--fresh"))
	// Neither its size nor its time shows the change.
	before, err := os.Stat(carried)
	require.NoError(t, err)
	require.NoError(t, os.Chtimes(s.write("carried", "#!/bin/sh\n# two\n"), before.ModTime(), before.ModTime()))
	assert.False(t, reuses())
}
