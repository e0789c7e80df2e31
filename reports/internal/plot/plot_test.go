package plot

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"
)

func TestTimelineIsInOrderAndToScale(t *testing.T) {
	timeline := NewTimeline("clone", []Bar{{Name: "b", StartMS: 50, DurationMS: 150}, {Name: "a", DurationMS: 50}})
	assert.Equal(t, "a", timeline.Bars[0].Name)
	assert.InDelta(t, 200, timeline.TotalMS, 0)
	assert.InDelta(t, 25, timeline.Bars[1].Left, 0.1)
	assert.InDelta(t, 75, timeline.Bars[1].Width, 0.1)
}

func TestAFrozenClockIsFlatAcrossThePause(t *testing.T) {
	figure := NewClocks("tsc", "frozen", Range{100, 900}, []Point{{0, 0}, {100, 100}, {900, 100}, {1000, 200}}, &Verdict{Allowed: Range{100, 300}})
	assert.Equal(t, []float64{115, 30}, []float64{figure.Verdict.Top, figure.Verdict.Height})
	assert.Equal(t, []Point{{60, 160}, {87, 145}, {303, 145}, {330, 130}}, figure.Points)
	assert.Equal(t, []float64{87, 216}, []float64{figure.PauseLeft, figure.PauseWidth})
	assert.Equal(t, Point{right, top}, figure.HostTo)
	assert.Equal(t, "Across the pause the guest moved 0 ms and the host 800 ms.", figure.Step)
}

func TestAnyReadingStaysInsideTheFigure(t *testing.T) {
	number := rapid.OneOf(rapid.Float64(), rapid.SampledFrom([]float64{0, math.MaxFloat64, -math.MaxFloat64}))
	rapid.Check(t, func(t *rapid.T) {
		v := rapid.SliceOfN(number, 6, 6).Draw(t, "values")
		for _, p := range NewClocks("", "", Range{v[0], v[1]}, []Point{{v[2], v[3]}, {v[4], v[5]}}, &Verdict{Allowed: Range{v[1], v[2]}}).Points {
			assert.True(t, p.X >= left && p.X <= right && p.Y >= top && p.Y <= bottom, p)
		}
		for _, bar := range NewTimeline("", []Bar{{StartMS: v[0], DurationMS: v[1]}, {StartMS: v[2], DurationMS: v[3]}}).Bars {
			assert.True(t, bar.Left >= 0 && bar.Width > 0 && bar.Left+bar.Width < 100.01, bar)
		}
	})
}
