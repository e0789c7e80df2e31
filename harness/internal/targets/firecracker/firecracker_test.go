package firecracker

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestClockRealtimeIsClaimedOnlyWhereKVMCanGiveIt(t *testing.T) {
	for source, policies := range map[string]int{"tsc": 2, "hyperv_clocksource_tsc_page": 2, "kvm-clock": 1, "hpet": 1} {
		d := VMM.Description
		limitPolicies(&d, source)
		assert.Len(t, d.ClockPolicies, policies, source)
		assert.Equal(t, policies == 1, d.Note != "", source)
	}
	assert.Len(t, VMM.Description.ClockPolicies, 2)
}
