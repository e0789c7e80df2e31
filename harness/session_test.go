package harness

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/reports"
)

const adapterArgument = "be-an-adapter"

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == adapterArgument {
		_ = adapter.Serve(stubTarget{unavailable: strings.Join(os.Args[2:], " ")}, adapter.Stdio())
		return
	}
	os.Exit(m.Run())
}

// stubTarget can pause, and crashes when it is asked to boot.
type stubTarget struct {
	adapter.Target
	unavailable string
}

func (s stubTarget) Describe(context.Context) (adapter.Description, error) {
	return adapter.Description{
		Protocol: adapter.Protocol, Name: "stub", Transport: adapter.Vsock, MaxVPs: 1, GenerationDevice: "none",
		ClockPolicies: []adapter.ClockPolicy{{Name: "frozen"}}, Unavailable: s.unavailable, OtherBuild: os.Getenv(otherBuildVariable),
		Capabilities: []adapter.Capability{adapter.Repair, adapter.Cancel, adapter.MaskHost}, HarnessProvides: []adapter.Capability{adapter.Repair},
	}, nil
}

func (stubTarget) Pause(context.Context, adapter.Request) error { return nil }

// Resume hangs, and so does Status for the VM "deaf".
func (stubTarget) Resume(ctx context.Context, _ adapter.Request) error {
	<-ctx.Done()
	return nil
}

func (s stubTarget) Status(ctx context.Context, r adapter.Request) (adapter.Status, error) {
	if r.VM == "deaf" {
		<-ctx.Done()
	}
	return adapter.Status{State: adapter.Busy, Phases: []adapter.Phase{{Name: "clocks"}}}, nil
}

func (stubTarget) Boot(context.Context, adapter.BootRequest) error {
	fmt.Fprintln(os.Stderr, "last words")
	os.Exit(7)
	return nil
}

func newSession(t *testing.T, arguments ...string) *Session {
	session := &Session{Adapter: append([]string{"/proc/self/exe", adapterArgument}, arguments...), Dir: t.TempDir()}
	t.Cleanup(session.StopTarget)
	return session
}

func runCase(t *testing.T, session *Session, body func(*T)) reports.Case {
	result, _ := session.Run(t.Context(), Case{ID: "test/case", Requirements: []string{"R-1"}, Run: body})
	return result
}

func pass(t *T)  { Equal(t, "the pause", nil, t.Target.Pause(t.Context(), adapter.Request{})) }
func miss(t *T)  { Equal(t, "the answer", 42, 41) }
func crash(t *T) { _ = t.Target.Boot(t.Context(), adapter.BootRequest{}) }

func TestVerdicts(t *testing.T) {
	const missed = "the answer: expected 42, observed 41"
	session := newSession(t)
	for _, test := range []struct {
		name    string
		body    func(*T)
		outcome reports.Outcome
		reason  string
	}{
		{"a check that held", pass, reports.Pass, ""},
		{"no check", func(t *T) { t.Notef("only a note") }, reports.Error, "checked nothing"},
		{"a miss between two passes", func(t *T) { pass(t); miss(t); pass(t) }, reports.Fail, missed},
		{"a miss, then unsupported", func(t *T) { miss(t); t.Unsupportedf(reports.LacksControl, "excuse") }, reports.Fail, missed},
		{"a miss, then unavailable", func(t *T) { miss(t); t.Unavailablef("excuse") }, reports.Fail, missed},
		{"a miss, then a crash", func(t *T) { miss(t); crash(t) }, reports.Fail, missed},
		{"a pass, then unsupported", func(t *T) { pass(t); t.Unsupportedf(reports.LacksControl, "too few") }, reports.Unsupported, "too few"},
		{"a pass, then a panic", func(t *T) { pass(t); panic("oops") }, reports.Error, "panicked: oops"},
		{"a pass, then a bare exit", func(t *T) { pass(t); runtime.Goexit() }, reports.Error, "did not reach its end"},
		{"a pass, then a crash", func(t *T) { pass(t); crash(t) }, reports.Error, "(exit status 7); it said: last words"},
		{"a crash, then a failure", func(t *T) { crash(t); t.Failf("blame") }, reports.Error, "the adapter broke"},
		{"an empty list", func(t *T) { None(t, "it", []int{}) }, reports.Pass, ""},
		{"a list", func(t *T) { None(t, "it", []string{"a b", ""}) }, reports.Fail, "it: expected none, observed a b; "},
		{"Must", func(t *T) { pass(t); t.Must(t.Check("it", false, 1, 2)); panic("went on") }, reports.Fail, "it: expected 1"},
		{"Must without a miss", func(t *T) { pass(t); t.Must(false) }, reports.Error, "no check failed"},
		{"a crash, then a miss", func(t *T) { crash(t); miss(t) }, reports.Error, "the adapter broke"},
		{"an error, then a miss in a clean-up", func(t *T) { t.Cleanup(func() { miss(t) }); t.Brokenf("oops") }, reports.Error, "oops"},
		{"only another requirement's check", func(t *T) { Equal(t.For("R-2"), "it", 1, 1) }, reports.Error, "checked nothing"},
		{"Try", func(t *T) { pass(t); t.Try(errors.New("no room")) }, reports.Error, "no room"},
		{"a miss in a clean-up", func(t *T) { pass(t); t.Cleanup(func() { miss(t) }) }, reports.Fail, missed},
		{"a panic in a clean-up", func(t *T) { pass(t); t.Cleanup(func() { panic("oops") }) }, reports.Error, "oops"},
	} {
		t.Run(test.name, func(t *testing.T) {
			result := runCase(t, session, test.body)
			assert.Equal(t, test.outcome, result.Outcome)
			assert.Contains(t, result.Reason, test.reason)
			assert.Equal(t, reports.Pass, runCase(t, session, pass).Outcome, "the next case")
		})
	}
}

func TestACaseThatWasCutShortDoesNotPass(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result, _ := newSession(t).Run(ctx, Case{Requirements: []string{"R-1"}, Run: func(t *T) {
		for t.Context().Err() == nil {
			pass(t)
			cancel()
		}
	}})
	assert.Equal(t, reports.Error, result.Outcome)
}

func TestCasesThatAreRuledOutDoNotRun(t *testing.T) {
	session := newSession(t)
	result, _ := session.Run(t.Context(), Case{Needs: []adapter.Capability{adapter.Cancel, adapter.Entropy}, Run: miss})
	assert.Equal(t, reports.Unsupported, result.Outcome)
	assert.Contains(t, result.Reason, `"entropy"`)

	result, _ = session.Run(t.Context(), Case{HostFlag: "no_such_flag", Run: miss})
	assert.Equal(t, reports.Unavailable, result.Outcome)
	assert.True(t, result.Optional)

	result = runCase(t, newSession(t, "no hypervisor"), miss)
	assert.Equal(t, reports.Unavailable, result.Outcome)
	assert.Equal(t, "no hypervisor", result.Reason)
}

func TestWhatTheHarnessProvidesIsMarked(t *testing.T) {
	session := newSession(t)
	for need, want := range map[adapter.Capability]string{adapter.Repair: "harness", adapter.Cancel: string(reports.ByTarget)} {
		result, _ := session.Run(t.Context(), Case{Requirements: []string{"R-1"}, Needs: []adapter.Capability{need}, Run: pass})
		assert.EqualValues(t, want, result.ProvidedBy, need)
	}
}

func TestCleanupsRunBackwardsWhateverHappens(t *testing.T) {
	var order []int
	result := runCase(t, newSession(t), func(t *T) {
		t.Cleanup(func() { order = append(order, 1) })
		t.Cleanup(func() { order = append(order, 2); t.Brokenf("second") })
		t.Failf("first")
	})
	assert.Equal(t, []int{2, 1}, order)
	assert.Equal(t, "first", result.Reason)
}

func TestOnlyAFailureRestartsTheAdapter(t *testing.T) {
	session := newSession(t)
	var pids []int
	for _, body := range []func(*T){pass, miss, pass} {
		runCase(t, session, func(t *T) { pids = append(pids, t.TargetPID); body(t) })
	}
	assert.Equal(t, pids[0], pids[1])
	assert.NotEqual(t, pids[1], pids[2])
	assert.NoDirExists(t, fmt.Sprintf("/proc/%d", pids[1]))
}

func TestLogsAreBoundedAndOutliveTheCase(t *testing.T) {
	var dir string
	session := newSession(t)
	session.Dir = filepath.Join(session.Dir, "[1]")
	require.NoError(t, os.Mkdir(session.Dir, 0o700))
	_, logs := session.Run(t.Context(), Case{Requirements: []string{"R-1"}, Run: func(t *T) {
		dir = t.NewPath("clone")
		t.Try(os.Mkdir(dir, 0o700))
		t.Try(os.WriteFile(filepath.Join(dir, adapter.ConsoleFile), []byte(strings.Repeat("x", 2*maxLogBytes)+"end"), 0o600))
		t.Try(os.Symlink("/proc/self/status", filepath.Join(dir, "link.log")))
		crash(t)
	}})
	assert.Len(t, logs, 2)
	assert.Len(t, logs["clone-1/console.log"], maxLogBytes)
	assert.True(t, strings.HasSuffix(string(logs["clone-1/console.log"]), "end"))
	assert.Equal(t, "last words\n", string(logs["adapter.log"]))
	assert.NoDirExists(t, dir)
}

func TestAttachingToASocket(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "a")
	session := &Session{Adapter: []string{"unix:" + socket}, Dir: t.TempDir()}
	defer session.StopTarget()
	assert.Contains(t, runCase(t, session, pass).Reason, "start it first")

	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_ = adapter.Serve(stubTarget{}, conn)
		}
	}()
	result := runCase(t, session, func(t *T) { Equal(t, "the adapter's process", os.Getpid(), t.TargetPID) })
	assert.Equal(t, reports.Pass, result.Outcome, result.Reason)
}

func TestOnlyTheObserversExitStatusMakesACaseUnavailable(t *testing.T) {
	for script, want := range map[string]reports.Outcome{
		"exit 3": reports.Unavailable,
		"echo this host does not let the observer trace the adapter >&2; exit 2": reports.Error,
	} {
		session := newSession(t)
		session.Self = []string{"/bin/sh", "-c", script}
		result := runCase(t, session, func(t *T) {
			session.description.Backend = "kvm"
			t.Observe(observer.Host{})
		})
		assert.Equal(t, want, result.Outcome, result.Reason)
	}
}
