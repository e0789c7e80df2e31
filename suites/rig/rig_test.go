package rig_test

import (
	"bytes"
	"encoding/base64"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/clocks"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/internal/proxy"
	"github.com/clonecheck/clonecheck/suites/rig"
)

func newSession(t *testing.T, faults ...string) *harness.Session {
	// t.TempDir would be too long for a socket's path.
	dir, err := os.MkdirTemp("/tmp", "rig")
	require.NoError(t, err)
	session := &harness.Session{Adapter: append([]string{"/proc/self/exe", fakeArgument}, faults...), Dir: dir}
	t.Cleanup(func() {
		session.StopTarget()
		assert.NoError(t, os.RemoveAll(dir))
	})
	return session
}

// run runs a case of the requirement OWN.
func run(t *testing.T, session *harness.Session, body func(*harness.T)) reports.Case {
	result, _ := session.Run(t.Context(), harness.Case{Requirements: []string{"OWN"}, Run: func(t *harness.T) {
		body(t)
		t.Check("the case reaches its end", true, true, true)
	}})
	return result
}

// blamed lists the requirement and the source of each failed check.
func blamed(result reports.Case) string {
	var failed []string
	for _, check := range result.Evidence.Checks {
		if !check.Held {
			failed = append(failed, check.Requirement+" "+string(check.Source))
		}
	}
	return strings.Join(slices.Compact(failed), ", ")
}

var badTarget = rig.RestoreRequest{VPs: new(0)}

func pauses(t *harness.T) {
	vm := rig.Template(t, rig.Plain).Clone()
	vm.Pause()
	vm.Resume()
	vm.Look()
}

func restores(t *harness.T) {
	rig.Template(t, rig.Plain).Begin(rig.RestoreRequest{}).CheckRestored("it")
}

func restoresWithTarget(t *harness.T) {
	rig.Template(t, rig.Plain).Begin(badTarget).CheckRestored("it")
}

func clonesTwice(t *harness.T) {
	rig.Template(t, rig.Plain).Clone().Snapshot(rig.Capture{Last: true}).Clone().Look()
}

func clonesBusy(t *harness.T) {
	vm := rig.Template(t, rig.Plain).Clone()
	rig.Ask(vm, probe.StartTickers, 1)
	vm.Stake("OWN", rig.Death)
	vm.Snapshot(rig.Capture{Last: true}).Clone().Look()
}

func refuses(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	template.CheckRefused(template.Baseline(), "it", badTarget, adapter.CauseVPTarget)
}

func undoes(t *harness.T) {
	vm := rig.Template(t, rig.Plain).Clone()
	inject.CheckCaptureUndone("it", vm, vm.BeginCapture(inject.With(vm, adapter.Controls{FailCall: 1}), ""), adapter.CauseBackend)
}

func setsClock(t *harness.T) {
	template := rig.Template(t, rig.Proxied)
	clone := template.Clone()
	clocks.CheckWallClock(clone, t.Checker, "it", clone.Restoring.Started)
	clocks.CheckRunTime(t, "it", proxy.FirstRun(clone, template.Before), clone.Restoring.Started)
}

func shakesHands(t *harness.T) { proxy.Begin(rig.Template(t, rig.Proxied), rig.RestoreRequest{}) }

func TestAConformingTargetPassesEachCheck(t *testing.T) {
	session := newSession(t)
	for _, body := range []func(*harness.T){refuses, pauses, restores, undoes, setsClock, shakesHands, clonesBusy} {
		result := run(t, session, body)
		assert.Equal(t, reports.Pass, result.Outcome, result.Reason)
		assert.Empty(t, result.Unproven)
	}
}

func TestARestoreThatHangsSaysWhetherItsGuestLives(t *testing.T) {
	assert.Contains(t, run(t, newSession(t, "hangs"), pauses).Reason, "the guest's probe answers: VPs [0] are online")
	assert.Contains(t, run(t, newSession(t, "hangs", "deaf-clone"), restores).Reason, "does not answer either")
}

func TestEachFaultIsBlamedOnItsOwnRequirement(t *testing.T) {
	wrongCause := func(t *harness.T) {
		vm, failure := rig.Template(t, rig.Plain).Attempt(badTarget)
		vm.CheckFailed("it", failure, adapter.CauseCPU, adapter.CauseClock)
	}
	notRefused := func(t *harness.T) {
		template := rig.Template(t, rig.Plain)
		template.CheckRefused(template.Baseline(), "it", rig.RestoreRequest{}, adapter.CauseVPTarget)
	}
	deafAfterBoot := func(t *harness.T) { rig.Ask(rig.Boot(t, rig.Plain), probe.DriverBound, rig.None) }
	for _, test := range []struct {
		fault   string
		body    func(*harness.T)
		outcome reports.Outcome
		blamed  string
	}{
		{"deaf-after-pause", pauses, reports.Blocked, "LIFE-5 guest"},
		{"deaf-clone", restores, reports.Blocked, "LIFE-5 guest"},
		{"deaf-clone", shakesHands, reports.Blocked, "LIFE-5 guest"},
		{"deaf-clone", clonesTwice, reports.Blocked, "LIFE-5 guest"},
		{"deaf-clone-of-clone", clonesTwice, reports.Blocked, "LIFE-3 guest"},
		{"deaf-clone-of-clone", clonesBusy, reports.Blocked, "LIFE-3 guest"},
		{"deaf-clone-of-busy", clonesBusy, reports.Fail, "OWN guest"},
		{"frozen-clone", restores, reports.Blocked, "LIFE-5 guest"},
		{"drops-the-agent", restores, reports.Blocked, "LIFE-5 adapter"},
		{"no-snapshot", pauses, reports.Blocked, "LIFE-5 adapter"},
		{"no-restore", pauses, reports.Blocked, "LIFE-5 adapter"},
		{"no-restore", restoresWithTarget, reports.Blocked, "LIFE-5 adapter"},
		{"refuses-a-valid-target", restoresWithTarget, reports.Fail, "OWN adapter"},
		{"does-not-refuse", notRefused, reports.Fail, "OWN adapter"},
		{"runs-then-refuses", refuses, reports.Fail, "OWN guest"},
		{"leaks-descriptor", refuses, reports.Blocked, "REP-6 host"},
		{"left-paused", undoes, reports.Fail, "OWN adapter"},
		{"left-frozen", undoes, reports.Fail, "OWN guest"},
		{"late-wall-clock", setsClock, reports.Fail, "OWN guest"},
		{"commits-first", shakesHands, reports.Blocked, "REP-1 guest"},
		{"no-handshake", shakesHands, reports.Blocked, "REP-1 guest"},
		// A pass with a failed check is a note.
		{"wrong-cause", wrongCause, reports.Pass, "OWN adapter"},
		{"partial-snapshot", undoes, reports.Pass, "OWN host"},
		{"deaf-before-any-boundary", deafAfterBoot, reports.Error, ""},
	} {
		t.Run(test.fault, func(t *testing.T) {
			result := run(t, newSession(t, test.fault), test.body)
			assert.Equal(t, test.outcome, result.Outcome, result.Reason)
			assert.Equal(t, test.blamed, blamed(result), result.Reason)
		})
	}
}

func TestAConsoleThatIsAlwaysEmptyProvesNothing(t *testing.T) {
	result := run(t, newSession(t, "no-console", "runs-then-refuses"), refuses)
	assert.Equal(t, reports.Pass, result.Outcome, result.Reason)
	require.Len(t, result.Unproven, 1)
	assert.Equal(t, "OWN", result.Unproven[0].Requirement)
}

func TestADaemonIsSeenAndEndsWithTheAdapter(t *testing.T) {
	pidFile := filepath.Join(t.TempDir(), "pid")
	result := run(t, newSession(t, "leaks-daemon", pidFile), refuses)
	assert.Equal(t, "REP-6 host", blamed(result))
	assert.Contains(t, result.Reason, "process sleep")
	pid, err := os.ReadFile(pidFile)
	require.NoError(t, err)
	assert.NoDirExists(t, "/proc/"+strings.TrimSpace(string(pid)))
}

func TestTheHarnesssTeardownIsNotCreditedToTheVMM(t *testing.T) {
	session := newSession(t, "harness-teardown")
	assert.Equal(t, reports.ByTarget, run(t, session, refuses).ProvidedBy)
	result, _ := session.Run(t.Context(), harness.Case{Requirements: []string{rig.NothingLeft}, Run: refuses})
	assert.Equal(t, reports.ByHarness, result.ProvidedBy)
}

func TestAGuestThatNeverBootsIsTriedTwice(t *testing.T) {
	session := newSession(t, "no-boot")
	for i, guest := range []rig.Guest{rig.Plain, rig.Proxied, rig.Limited} {
		result := run(t, session, func(t *harness.T) { rig.Template(t, guest) })
		assert.Equal(t, reports.Error, result.Outcome)
		assert.Contains(t, result.Reason, "it exited")
		assert.Equal(t, i == 2, strings.Contains(result.Reason, "two earlier cases"), result.Reason)
	}
}

func TestOnceClonesAreShownToBeDeafNoCaseWaitsForOne(t *testing.T) {
	session := newSession(t, "deaf-clone")
	for _, shown := range []bool{false, true, true} {
		result := run(t, session, restores)
		assert.Equal(t, reports.Blocked, result.Outcome)
		assert.Equal(t, "LIFE-5 guest", blamed(result))
		assert.Equal(t, shown, strings.Contains(result.Reason, "no clone has answered"), result.Reason)
	}
	assert.Equal(t, reports.Pass, run(t, session, func(t *harness.T) { rig.Boot(t, rig.Plain).Pause() }).Outcome, "it needs no clone")

	session.StopTarget()
	session.Adapter = session.Adapter[:2]
	assert.Equal(t, reports.Pass, run(t, session, restores).Outcome, "another adapter")
}

func TestOneKindOfSilentCloneBlocksNoOtherCase(t *testing.T) {
	session := newSession(t, "deaf-clone-of-busy")
	assert.Equal(t, reports.Blocked, run(t, session, func(t *harness.T) {
		vm := rig.Boot(t, rig.Plain)
		rig.Ask(vm, probe.StartTickers, 1)
		vm.Snapshot(rig.Capture{Last: true}).Clone().Look()
	}).Outcome)
	assert.Equal(t, reports.Pass, run(t, session, pauses).Outcome)
}

func TestAGuestThatIsTooSmallNamesTheFlag(t *testing.T) {
	session := newSession(t, "large-image")
	result := run(t, session, pauses)
	assert.Equal(t, reports.Error, result.Outcome)
	assert.Regexp(t, "256 MiB is too small for its image .* --memory", result.Reason)
	session.Guest.MemoryMiB = 512
	assert.Equal(t, reports.Pass, run(t, session, pauses).Outcome)
}

func TestTheDebugLogHasEachCallAndNothingThatItCarried(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	run(t, newSession(t), func(t *harness.T) {
		template := rig.Template(t, rig.Proxied)
		proxy.Deliver(template.Clone(), probe.Frame{Payload: []byte(secret)})
		template.Raw()
		_ = template.Begin(badTarget).Restoring.Wait()
	})
	assert.Regexp(t, `msg="adapter call" method=restore vm=clone-3 took=\S+ error=vp-target\n`, log.String())
	assert.Regexp(t, `msg="probe call" operation=read-seed vm=source-1 took=\S+\n`, log.String())
	assert.Regexp(t, `^(time=\S+ level=DEBUG msg="\w+ call" \w+=[a-z-]+( vm=\S+)? took=\S+( error=\S+)?\n)+$`, log.String())
	assert.NotContains(t, log.String(), secret)
	assert.NotContains(t, log.String(), base64.StdEncoding.EncodeToString([]byte(secret)))
}
