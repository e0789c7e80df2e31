package external_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/internal/targets/cloudhypervisor"
	"github.com/clonecheck/clonecheck/harness/internal/targets/crosvm"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
	"github.com/clonecheck/clonecheck/harness/internal/targets/firecracker"
	"github.com/clonecheck/clonecheck/harness/internal/targets/qemu"
)

var adapters = map[string]external.VMM{
	"qemu": qemu.VMM, "firecracker": firecracker.VMM, "cloud-hypervisor": cloudhypervisor.VMM, "crosvm": crosvm.VMM,
}

// TestMain lets the test program also be the adapter and the VMM, each in a process of its own.
func TestMain(m *testing.M) {
	var err error
	switch arguments := slices.Concat(os.Args[1:], []string{""}); arguments[0] {
	case "adapter":
		err = adapters[arguments[1]].Serve(external.Programs{Boot: arguments[2]}, arguments[3], "kvm")
	case "vmm":
		err = fakeVMM(arguments[1])
	default:
		m.Run()
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(7)
	}
}

// bench is an adapter whose VMM is a shell script.
type bench struct {
	*testing.T
	*adapter.Client
	process          *child.Process
	stderr           child.Tail
	top, dir, source string
}

// withHelper starts a second process, as a wrapper or a device backend would, and records both.
const withHelper = `sleep 600 >/dev/null 2>&1 & echo $$ $! >../pids.new; mv ../pids.new ../pids; `

func fake(behaviour string) string { return withHelper + `exec "$SELF" vmm '` + behaviour + `'` }

func newBench(t *testing.T, name, script, settings string) *bench {
	// Every test runs in a folder whose path is too long for a socket, and awkward in other ways.
	top := filepath.Join(t.TempDir(), "a, b [1] "+strings.Repeat("l", 200))
	require.NoError(t, os.Mkdir(top, 0o700))
	b := &bench{T: t, top: top, dir: filepath.Join(top, "vm"), source: filepath.Join(top, "source")}
	write := func(name, content string) string {
		require.NoError(t, os.WriteFile(filepath.Join(top, name), []byte(content), 0o700))
		return filepath.Join(top, name)
	}
	require.NoError(t, errors.Join(os.Mkdir(b.dir, 0o700), os.Mkdir(b.source, 0o700)))
	write("source/clonecheck.json", "{}")
	write("source/migration", "")
	if settings != "" {
		settings = write("settings.json", settings)
	}
	self, err := os.Executable()
	require.NoError(t, err)
	command := []string{self, "adapter", name, write("vmm", "#!/bin/sh\n"+script+"\n"), settings}
	b.process, err = child.Options{Env: []string{"SELF=" + self, "VMM=" + name}}.Start(command, &b.stderr)
	require.NoError(t, err)
	b.Client = adapter.NewClient(b.process)
	t.Cleanup(func() {
		b.process.Stop()
		b.Close()
	})
	return b
}

var theVM = adapter.Request{VM: "a"}

func within(timeout time.Duration) adapter.Request {
	return adapter.Request{VM: theVM.VM, TimeoutMS: timeout.Milliseconds()}
}

func (b *bench) restore(r adapter.Request) error {
	// An adapter that overruns its own deadline this far gives an error that is not an *adapter.Error.
	ctx, cancel := context.WithTimeout(b.Context(), 2*time.Minute)
	defer cancel()
	_, err := b.Restore(ctx, adapter.RestoreRequest{Request: r, Dir: b.dir, Snapshot: b.source, SkipRepair: true})
	return err
}

func (b *bench) failure(err error) *adapter.Error {
	var failure *adapter.Error
	require.ErrorAs(b, err, &failure)
	return failure
}

func (b *bench) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(b.top, name))
	return string(text)
}

func (b *bench) state() adapter.State {
	status, err := b.Status(b.Context(), theVM)
	require.NoError(b, err)
	return status.State
}

func (b *bench) pids() (pids []int) {
	require.Eventually(b, func() bool { return b.read("pids") != "" }, time.Minute, 5*time.Millisecond)
	for field := range strings.FieldsSeq(b.read("pids")) {
		pid, err := strconv.Atoi(field)
		require.NoError(b, err)
		pids = append(pids, pid)
	}
	return pids
}

func (b *bench) checkGone(pid int) {
	assert.Eventually(b, func() bool {
		process, err := procfs.NewProc(pid)
		if err != nil {
			return true
		}
		stat, err := process.Stat()
		return err != nil || stat.State == "Z"
	}, 10*time.Second, 5*time.Millisecond, "process %d is left", pid)
}

func (b *bench) checkOnlyLogsLeft() {
	for _, pid := range b.pids() {
		b.checkGone(pid)
	}
	entries, err := os.ReadDir(b.dir)
	require.NoError(b, err)
	for _, entry := range entries {
		assert.Contains(b, []string{".log", ".jsonl"}, filepath.Ext(entry.Name()))
		info, err := entry.Info()
		require.NoError(b, err)
		assert.LessOrEqual(b, info.Size(), int64(8<<20), entry.Name())
	}
}

func TestAMisbehavingVMMGivesABoundedErrorAndLeavesNothing(t *testing.T) {
	for behaviour, test := range map[string]struct {
		script string
		cause  adapter.Cause
		says   string
	}{
		"exits":             {withHelper + "echo no KVM >&2; exit 3", adapter.CauseBackend, `exit status 3\); it said: no KVM`},
		"never listens":     {withHelper + "exec sleep 600", adapter.CauseDeadline, "control socket"},
		"crashes":           {"", adapter.CauseBackend, "it said: assertion failed"},
		"exits slowly":      {"", adapter.CauseBackend, "it said: assertion failed"},
		"hangs":             {"", adapter.CauseDeadline, "the wait of 1s ran out"},
		"answers nonsense":  {"", adapter.CauseBackend, "PONG"},
		"floods its socket": {"", adapter.CauseBackend, `too long|exceeded|answered "0123`},
		"floods its logs":   {"", adapter.CauseDeadline, "the wait of 1s ran out"},
		"chatters":          {"", adapter.CauseDeadline, "the wait of 1s ran out|never ends"},
		"refuses":           {"", adapter.CauseBackend, "not today"},
	} {
		for name := range adapters {
			t.Run(name+" "+behaviour, func(t *testing.T) {
				if test.script == "" {
					test.script = fake(behaviour)
				}
				request := theVM
				if test.cause == adapter.CauseDeadline {
					request = within(time.Second)
				}
				b := newBench(t, name, test.script, "")
				failure := b.failure(b.restore(request))
				assert.Equal(t, test.cause, failure.Cause)
				assert.Regexp(t, test.says, failure.Message)
				assert.Less(t, len(failure.Message), 2000)
				assert.True(t, failure.Refused)
				assert.Equal(t, adapter.Stopped, b.state())
				b.checkOnlyLogsLeft()
			})
		}
	}
}

func TestAHungVMMEndsWithItsVMOrItsAdapter(t *testing.T) {
	hung := func(t *testing.T) (*bench, <-chan error) {
		b, ended := newBench(t, "qemu", fake("hangs"), ""), make(chan error, 1)
		go func() { ended <- b.restore(within(time.Hour)) }()
		b.pids()
		return b, ended
	}
	t.Run("destroy", func(t *testing.T) {
		b, ended := hung(t)
		require.NoError(t, b.Destroy(t.Context(), theVM))
		assert.Equal(t, adapter.CauseCancelled, b.failure(<-ended).Cause)
		b.checkOnlyLogsLeft()
	})
	t.Run("the harness goes away", func(t *testing.T) {
		b, _ := hung(t)
		b.process.Stop()
		b.checkOnlyLogsLeft()
	})
	t.Run("the adapter is killed", func(t *testing.T) {
		b := newBench(t, "firecracker", `echo $$ >../pids; exec "$SELF" vmm works`, "")
		require.NoError(t, b.restore(theVM))
		b.process.Kill()
		b.checkGone(b.pids()[0])
	})
}

func TestAVMMThatDiesLaterIsStopped(t *testing.T) {
	b := newBench(t, "firecracker", fake("works"), "")
	require.NoError(t, b.restore(theVM))
	assert.Equal(t, adapter.Running, b.state())
	process, err := os.FindProcess(b.pids()[0])
	require.NoError(t, err)
	require.NoError(t, process.Kill())
	assert.Contains(t, b.failure(b.Pause(t.Context(), theVM)).Message, "signal: killed")
	assert.Equal(t, adapter.Stopped, b.state())
}

func TestAFailedCaptureIsUndone(t *testing.T) {
	b := newBench(t, "cloud-hypervisor", fake("works"), "")
	require.NoError(t, b.restore(theVM))
	capture := func(path string) *adapter.Error {
		return b.failure(b.Snapshot(t.Context(), adapter.SnapshotRequest{Request: theVM, Path: path, SkipPrepare: true}))
	}
	assert.Equal(t, adapter.CauseStorage, capture(b.source).Cause)
	assert.FileExists(t, filepath.Join(b.source, "migration"), "a snapshot that was there")
	assert.Contains(t, capture(filepath.Join(b.top, "new")).Message, "out of luck")
	assert.NoDirExists(t, filepath.Join(b.top, "new"))
	assert.Equal(t, adapter.Running, b.state())
	require.NoError(t, b.Destroy(t.Context(), theVM))
	assert.Regexp(t, `vm.pause \n.*vm.snapshot .*\n.*vm.resume \n$`, b.read("vm/console.log"))
}

func TestACaptureWhoseResumeFailsLeavesNoSnapshot(t *testing.T) {
	b := newBench(t, "cloud-hypervisor", fake("fails its second resume"), "")
	require.NoError(t, b.restore(theVM))
	path := filepath.Join(b.top, "new")
	assert.Contains(t, b.failure(b.Snapshot(t.Context(), adapter.SnapshotRequest{Request: theVM, Path: path, SkipPrepare: true})).Message, "out of luck")
	assert.NoDirExists(t, path)
	assert.Equal(t, adapter.Running, b.state())
}

func TestSettingsReachTheVMM(t *testing.T) {
	b := newBench(t, "firecracker", `echo "$@" >../arguments; `+fake("works"), `{"args": ["--enable-pci"], "requests": {
		"snapshot/load": {"mem_backend": {"backend_type": "File"}, "big": 9007199254740993}}}`)
	require.NoError(t, b.restore(theVM))
	require.NoError(t, b.Destroy(t.Context(), theVM))
	assert.Regexp(t, `^--api-sock .* --enable-pci\n$`, b.read("arguments"))
	assert.Contains(t, b.read("vm/console.log"),
		`"big":9007199254740993,"clock_realtime":false,"mem_backend":{"backend_path":"`+b.source+`/memory","backend_type":"File"}`)
}

func TestWrongSettingsAreNamed(t *testing.T) {
	for settings, says := range map[string]string{
		`-machine pc`:                          "must be a JSON object",
		`{"arguments": []}`:                    `unknown field "arguments"`,
		`{"args": ["\u0000"]}`:                 "NUL",
		`{} {}`:                                "malformed JSON on line 1",
		"{\"args\": [],\n\"args\": []}":        `line 2: duplicate key "args"`,
		`{"requests": {"machine_config": {}}}`: `no settings for a request "machine_config"`,
	} {
		path := filepath.Join(t.TempDir(), "settings.json")
		require.NoError(t, os.WriteFile(path, []byte(settings), 0o600))
		for _, vmm := range adapters {
			check := func(path string) error {
				_, err := vmm.CheckSettings(path)
				return err
			}
			require.ErrorContains(t, check(path), says)
			require.ErrorContains(t, check(path), "--vmm-config "+path)
			require.ErrorContains(t, check(filepath.Dir(path)), "regular file")
			require.ErrorIs(t, check(path+"-absent"), os.ErrNotExist)
			require.NoError(t, check(""))
		}
	}
}

func TestAFieldThatTheVMMDoesNotKnowIsNotItsFailure(t *testing.T) {
	err := newBench(t, "firecracker", fake("works"), `{"requests": {"snapshot/load": {"misspelt": true}}}`).restore(theVM)
	require.ErrorContains(t, err, `--vmm-config sets: "misspelt"`)
	assert.NotErrorAs(t, err, new(*adapter.Error))
}

// qemuQueries answers what the adapter asks of QEMU before its first boot.
const qemuQueries = `case "$*" in
"-device help") echo 'name "vmclock"'; exit;;
*"-qmp stdio") read _; echo '{"return":{}}'; read _; echo '{"return":{"model":{"name":"base","props":{"avx":true}}}}'; exit;;
esac
`

func TestAQEMUGuestGetsWhatItsHostHas(t *testing.T) {
	b := newBench(t, "qemu", qemuQueries+`echo "$@" >../arguments`, "")
	_ = b.Boot(t.Context(), adapter.BootRequest{Request: theVM, Dir: b.dir, VPs: 1, MemoryMiB: 64, SkipAgent: true}) // Only its arguments matter.
	require.NoError(t, b.Destroy(t.Context(), theVM))
	assert.Regexp(t, "^-cpu base,enforce=on,avx=on -device vmclock ", b.read("arguments"))
}

func TestAProfileJoinsTheUsersCPUOrIsRuledOut(t *testing.T) {
	describe := func(name, settings string) (*bench, adapter.Description) {
		b := newBench(t, name, `[ "$1" = --version ] && exec echo Firecracker v1.16.0 QEMU emulator version 9.0; `+fake("works"), settings)
		d, err := b.Describe(t.Context())
		require.NoError(t, err)
		return b, d
	}
	// This hides AVX2, which only x86-64-v3 has.
	b, d := describe("firecracker", `{"requests": {"cpu-config": {"cpuid_modifiers": [
		{"leaf": "0x7", "subleaf": "0", "flags": 1, "modifiers": [{"register": "ebx", "bitmap": "0b0x_xxxx"}]}]}}}`)
	assert.Equal(t, map[adapter.Capability]string{
		"cpu-profile:x86-64-v3": "your cpu-config is at odds with the CPU profile x86-64-v3 in EBX of CPUID leaf 0x7",
	}, d.RuledOut)
	require.NoError(t, b.Boot(t.Context(), adapter.BootRequest{Request: theVM, Dir: b.dir, VPs: 1, MemoryMiB: 64, CPUProfile: "x86-64-v2", SkipAgent: true}))
	require.NoError(t, b.Destroy(t.Context(), theVM))
	assert.Regexp(t, `/cpu-config .*"0x80000008".*"0b0x_xxxx"`, b.read("vm/console.log"))

	_, d = describe("firecracker", `{"requests": {"machine-config": {"cpu_template": "T2A"}, "drives/root": {"drive_id": "root", "is_read_only": true}}}`)
	assert.Contains(t, d.RuledOut[adapter.CPUProfiles], "T2A")
	assert.Equal(t, []string{"drives/root"}, d.UntestedDevices)
}

func TestSettingsThatOnlyTheVMMRejectsAreNamed(t *testing.T) {
	for _, script := range []string{"echo invalid option >&2; exit 1", fake("refuses")} {
		b := newBench(t, "qemu", script, `{"args": ["-bogus"]}`)
		assert.Contains(t, b.failure(b.restore(theVM)).Message, "--vmm-config "+filepath.Join(b.top, "settings.json"))
	}
}

func TestVersions(t *testing.T) {
	for _, test := range []struct{ name, script, version, unavailable, broken string }{
		{name: "qemu", script: "echo 'QEMU emulator version 10.0.2 (Debian 1:10.0.2)'", version: "10.0.2"},
		{name: "qemu", script: "echo 'QEMU emulator version 4.2.1'", version: "4.2.1", unavailable: "needs 6.0 or later; upgrade"},
		{name: "firecracker", script: "echo Firecracker v1.16.0-dev", version: "1.16.0-dev"},
		{name: "firecracker", script: "echo Firecracker v1.9.1", version: "1.9.1", unavailable: "needs 1.16 or later"},
		{name: "cloud-hypervisor", script: "echo cloud-hypervisor v53.0.0", version: "53.0.0"},
		{name: "cloud-hypervisor", script: "echo Firecracker v1.16.0", broken: "is not cloud-hypervisor"},
		{name: "crosvm", script: `test "$1" = version && echo crosvm 0.1.0`, version: "0.1.0"},
		{name: "qemu", script: "echo no libfoo >&2; exit 127", broken: "(exit status 127); it said: no libfoo"},
		{name: "qemu", script: "exec yes", broken: "floods"},
		{name: "qemu", script: "exec sleep 600", broken: "did not end"},
	} {
		d, err := newBench(t, test.name, test.script, "").Describe(t.Context())
		if test.broken != "" {
			require.ErrorContains(t, err, test.broken)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, test.version, d.Version)
		assert.True(t, d.HarnessTeardown)
		assert.Contains(t, d.Unavailable, test.unavailable)
		assert.Equal(t, test.unavailable == "", d.Unavailable == "")
		assert.Contains(t, d.HarnessProvides, adapter.Repair)
		assert.False(t, d.Has(adapter.RepairFailures) || d.Has(adapter.Cancel), "a claim that would test only the harness")
	}
}

func TestAnUnclaimedMachineIsRefused(t *testing.T) {
	for name := range adapters {
		b := newBench(t, name, "echo '"+adapters[name].Banner+" 99.0'", "")
		_, err := b.Describe(t.Context())
		require.NoError(t, err)
		for _, m := range []adapter.Machine{{Devices: []adapter.Device{{Kind: "gpu"}}}, {Mode: "uffd"}, {Parent: "base"}} {
			assert.ErrorIs(t, b.Boot(t.Context(), adapter.BootRequest{Machine: m}), adapter.ErrUnclaimed, name)
		}
	}
}
