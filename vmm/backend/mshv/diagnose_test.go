package mshv

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/mshv/internal/model"
)

func diagnoseAll(ctx context.Context, d driver) (steps []string, failures []error) {
	diagnose(ctx, d, func(step string, err error) {
		steps = append(steps, step)
		if err != nil {
			failures = append(failures, err)
		}
	})
	return steps, failures
}

func TestDiagnosePassesASoundHost(t *testing.T) {
	steps, failures := diagnoseAll(t.Context(), strictModel(t))
	assert.Empty(t, failures)
	assert.Len(t, steps, len(checks))
}

func TestDiagnoseEndsOnlyAtAnEssentialStep(t *testing.T) {
	steps, failures := diagnoseAll(t.Context(), strictModel(t, model.NoDevice))
	require.Equal(t, []string{"open /dev/mshv"}, steps)
	require.ErrorIs(t, failures[0], backend.ErrAbsent)

	steps, failures = diagnoseAll(t.Context(), strictModel(t, model.IgnoresOverrides))
	assert.Len(t, steps, len(checks))
	assert.Len(t, failures, 1)
}

func TestDiagnoseStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	driver := strictModel(t)
	driver.Inject(func(call model.Call) model.Fault {
		if call.Name == "RUN_VP" {
			cancel()
		}
		return model.NoFault
	})
	steps, failures := diagnoseAll(ctx, driver)
	assert.Less(t, len(steps), len(checks))
	require.Len(t, failures, 1)
	require.ErrorIs(t, failures[0], context.Canceled)
}

// brokenHosts has, in the order of checks, the defects that each step must expose and what it then says.
var brokenHosts = []map[model.Defect]string{
	{model.NoDevice: "does not exist", model.RootOnly: "permission denied"},
	{model.RefusesFeatures: "property 0x10001"},
	{model.NoTSCRate: "property 0x60009"},
	{model.CannotPin: "MSHV_SET_GUEST_MEMORY"},
	{model.ForgetsDebugRegisters: "its Debug state"},
	{model.FreezeDoesNothing: "they moved"},
	{model.IgnoresSecondTSC: "TSC of VP 1", model.IgnoresReferenceTime: "after a write of {"},
	{model.MisreportsTSCRate: "the TSC moved"},
	{model.ShortPortLength: "instruction length of 0"},
	{model.IgnoresSignals: "signals do not"},
	{model.NamesWrongPage: "load 0x401124"},
	{model.IgnoresOverrides: "leaf 1 has"},
	{model.DeniesUnaccepted: "access denied"},
	{model.ReportsHalt: "reported a HLT", model.ForgetsHalt: "running instead of halted"},
	{model.DropsInterrupts: "interrupt handler"},
	{model.DropsInterrupts: "interrupt handler"},
	{model.DropsInterrupts: "interrupt handler"},
	{model.IgnoresStartup: "VP 1's first instruction"},
	{model.CountsWhileFrozen: "while time was frozen", model.RestartsCountdown: "in the clone"},
	{model.ForgetsSyntheticTimers: "timer's handler"},
	{model.StaleTSCPage: "the page's time"},
	{model.WritesBesideMapping: "not in the VMM's mapping"},
}

// TestEveryStepCanFail has each of doctor's steps fail on a host with the matching defect.
func TestEveryStepCanFail(t *testing.T) {
	require.Len(t, brokenHosts, len(checks))
	for i, c := range checks {
		for defect, complaint := range brokenHosts[i] {
			t.Run(string(defect), func(t *testing.T) {
				t.Parallel()
				driver := model.New(defect)
				d := &diagnosis{ctx: t.Context(), driver: driver, patience: 2 * time.Second}
				if i > 0 {
					require.NoError(t, d.open())
				}
				require.ErrorContains(t, d.run(c), complaint, c.step)

				driver.SetDefects() // That lets a VP go which ignored signals.
				d.close()
				assert.Eventually(t, func() bool { return len(driver.Descriptors()) == 0 }, time.Minute, time.Millisecond)
			})
		}
	}
}
