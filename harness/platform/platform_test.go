package platform

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/reports"
)

func TestATargetOnTCGIsEmulatedOnAnyHost(t *testing.T) {
	hardware := Platform{Host: reports.Host{Environment: reports.BareMetal, Slowdown: 1, Bounds: HardwareBounds}}
	assert.Equal(t, hardware, hardware.ForBackend("kvm"))
	assert.Equal(t, time.Second, hardware.Scale(time.Second))

	lab := hardware.OnTCG().With(SingleCPU)
	for _, host := range []Platform{hardware, lab} {
		p := host.ForBackend(TCG)
		assert.Equal(t, reports.Emulated, p.Environment)
		assert.Equal(t, EmulatedBounds, p.Bounds)
		assert.Equal(t, 4*time.Second, p.Scale(time.Second), "the slowdowns do not multiply")
		assert.True(t, p.Has(NoConstantTSC) && p.Has(HidesXSAVE))
	}
	assert.Equal(t, []Defect{NoConstantTSC, SingleCPU}, lab.Defects)
}
