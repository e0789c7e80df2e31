package firecracker

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestClockRealtimeIsClaimedOnlyWhereKVMCanGiveIt(t *testing.T) {
	for source, policies := range map[string]int{"tsc": 2, "hyperv_clocksource_tsc_page": 2, "kvm-clock": 1, "hpet": 1} {
		d := onHostWith(source).Description
		assert.Len(t, d.ClockPolicies, policies, source)
		assert.Equal(t, policies == 1, d.Note != "", source)
	}
	assert.Len(t, vmm.Description.ClockPolicies, 2)
}

func TestATapDeviceIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "settings.json")
	require.NoError(t, os.WriteFile(path, []byte(`{"requests": {"network-interfaces/eth0": {"host_dev_name": "tap0"}}}`), 0o600))
	require.ErrorContains(t, CheckSettings(path), "only one VM can open a tap device")
}
