package labtest_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/lab/labtest"
)

func TestMain(m *testing.M) { labtest.MainOnHost(m) }

func TestKVMAndKernelAreAtHand(t *testing.T) { labtest.Run(t, useKVMAndKernel) }

func useKVMAndKernel(t *testing.T) {
	const createVM = 0xae01
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	require.NoError(t, err)
	defer device.Close()
	vm, err := unix.IoctlRetInt(int(device.Fd()), createVM)
	require.NoError(t, err)
	require.NoError(t, unix.Close(vm))

	k := labtest.Kernel(t)
	for _, path := range append([]string{k.Image, k.ELF}, labtest.GuestModules(t)...) {
		require.FileExists(t, path)
	}
}

// verdicts runs go test on a package that has a failing test, and returns what gotestsum would see.
// The package's own verdict has the name "".
func verdicts(t *testing.T, args ...string) map[string]string {
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"test", "-json"}, args...)...)
	cmd.Env = append(os.Environ(), "CLONECHECK_LAB=always")
	out, err := cmd.Output()
	require.Error(t, err)
	require.Contains(t, string(out), "as intended")
	all := map[string]string{}
	for line := range bytes.Lines(out) {
		var event struct{ Action, Test string }
		require.NoError(t, json.Unmarshal(line, &event))
		if slices.Contains([]string{"pass", "fail", "skip"}, event.Action) {
			all[event.Test] = event.Action
		}
	}
	return all
}

func TestMainRelaysVerdictsAndCoverage(t *testing.T) {
	profile := filepath.Join(t.TempDir(), "cover")
	assert.Equal(t, map[string]string{"": "fail", "TestPasses": "pass", "TestFails": "fail"},
		verdicts(t, "-coverprofile="+profile, "./testdata/whole"))
	covered, err := os.ReadFile(profile)
	require.NoError(t, err)
	assert.Regexp(t, `whole.go:\S+ 1 1\n`, string(covered))
}

func TestRunRelaysVerdicts(t *testing.T) {
	assert.Equal(t, map[string]string{
		"": "fail", "TestOnHost": "pass", "TestPasses": "pass", "TestFails": "fail",
		"TestMissingInLab": "fail", "TestMissingInLab/only_here": "fail",
	}, verdicts(t, "./testdata/mixed"))
}
