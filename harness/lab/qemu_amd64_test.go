package lab

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab/internal/qemu"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/reports"
)

func init() { archParts["tsc"] = func() { fmt.Print(qemu.MeasureTSC()()) } }

func TestALabOnTheChosenEmulator(t *testing.T) {
	large := filepath.Join(t.TempDir(), "large")
	require.NoError(t, os.WriteFile(large, []byte("first line\n"), 0o644))
	require.NoError(t, os.Truncate(large, 129<<20))
	config := testConfig(t)
	emulator, err := Fetch(t.Context(), AMD, os.Stderr)
	require.NoError(t, err)
	config.Emulator, config.Files = emulator, []string{large}
	l := boot(t, config)

	assert.Regexp(t, `cpu family\s+: 15\nmodel\s+: 107\n`, output(t, l, shell("cat /proc/cpuinfo")), "stored snapshots have this CPU")
	assert.Equal(t, "first line\n", output(t, l, shell("read -r line <"+large+`; echo "$line"`)), "a file that is too large to pack")

	kHz, err := strconv.Atoi(output(t, l, part("tsc")))
	require.NoError(t, err)
	assert.InEpsilon(t, qemu.MeasureTSC()(), kHz, 0.001)

	var host platform.Platform
	require.NoError(t, json.Unmarshal([]byte(output(t, l, part("platform"))), &host))
	assert.True(t, host.Lab && host.Has(platform.SingleCPU) && host.Has(platform.NoConstantTSC), "%+v", host)
	assert.Equal(t, []any{reports.Emulated, "amd64", "qemu", 4, platform.EmulatedBounds},
		[]any{host.Environment, host.Architecture, host.Emulator, host.Slowdown, host.Bounds})
	assert.Equal(t, host.Has(platform.DropsInterruptShadow), host.Has(platform.HidesXSAVE), "only an old QEMU hides XSAVE")
}
