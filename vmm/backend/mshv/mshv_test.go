package mshv

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/backendtest"
	"github.com/clonecheck/clonecheck/vmm/backend/mshv/internal/model"
)

// strictModel returns a model on which the test must break no rule and leave nothing open.
func strictModel(t *testing.T, defects ...model.Defect) *model.Driver {
	t.Helper()
	driver := model.New(defects...)
	t.Cleanup(func() {
		assert.Empty(t, driver.Violations())
		assert.Empty(t, driver.Descriptors(), "descriptors left open")
	})
	return driver
}

func openOn(t *testing.T, d driver) backend.Backend {
	t.Helper()
	hypervisor, err := open(d)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, hypervisor.Close()) })
	return hypervisor
}

// TestBackendOnModel is backendtest, less its two checks of the TSC-deadline timer.
func TestBackendOnModel(t *testing.T) {
	driver := strictModel(t)
	backendtest.Run(t, func() (backend.Backend, error) { return open(driver) })
	backendtest.RunShadow(t, func() (backend.Backend, error) { return open(driver) })
}

func TestBackendOnAModelWithMPX(t *testing.T) {
	driver := strictModel(t, model.HasMPX)
	backendtest.Run(t, func() (backend.Backend, error) { return open(driver) })
}

// TestBackendOnThisHost is the only test that can reach a hypervisor.
func TestBackendOnThisHost(t *testing.T) {
	if _, err := os.Stat(devicePath); os.IsNotExist(err) {
		_, err := Open()
		require.ErrorIs(t, err, backend.ErrAbsent)
		t.Skip("never run on a hypervisor: this host has no " + devicePath)
	}
	Diagnose(t.Context(), func(step string, err error) { assert.NoError(t, err, step) })
	backendtest.Run(t, Open)
	backendtest.RunShadow(t, Open)
}

func TestOpenGivesTheFix(t *testing.T) {
	for defect, fix := range map[model.Defect]string{
		model.NoDevice:        "mshv_root loaded",
		model.RootOnly:        "setfacl",
		model.RefusesFeatures: "clonecheck doctor",
	} {
		hypervisor, err := open(strictModel(t, defect))
		require.ErrorContains(t, err, fix)
		assert.Nil(t, hypervisor)
		if defect == model.NoDevice {
			require.ErrorIs(t, err, backend.ErrAbsent)
		} else {
			require.NotErrorIs(t, err, backend.ErrAbsent)
		}
	}
}

func TestHostHidesWhatSnapshotsCannotCarry(t *testing.T) {
	host, err := openOn(t, strictModel(t)).Host()
	require.NoError(t, err)
	assert.Subset(t, host.CPU.Features(), []string{"avx2", "x2apic", "xsaves", "pku", "spec_ctrl", "hypervisor"})
	for _, feature := range []string{"tsc_deadline_timer", "tsc_adjust", "vmx", "shstk", "ibt", "amx_tile", "waitpkg"} {
		assert.NotContains(t, host.CPU.Features(), feature)
	}
	assert.Equal(t, uint64(0x207), host.CPU.XCR0())
	assert.Subset(t, host.CPU.MSRs, []uint32{0x48, 0xda0, 0xc0000103})
	assert.NotContains(t, host.CPU.MSRs, uint32(0x122), "the hypervisor has no such register")
	assert.Equal(t, uint64(2_500_000), host.CPU.TSCKilohertz)
}

func TestHostAdaptsToAnOlderHypervisor(t *testing.T) {
	host, err := openOn(t, strictModel(t, model.NoSpeculationControl, model.NoAPICRateProperty)).Host()
	require.NoError(t, err)
	assert.NotContains(t, host.CPU.Features(), "spec_ctrl")
	assert.NotContains(t, host.CPU.MSRs, uint32(0x48))
	assert.Equal(t, uint64(200_000), host.CPU.APICKilohertz)
}
