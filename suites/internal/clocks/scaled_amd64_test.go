package clocks

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestJudgingRates(t *testing.T) {
	const rate = 2e9
	ranAt := func(rate float64, lastMS int) span {
		s := span{reading{host: at(0, 1)}, reading{host: at(lastMS-1, lastMS)}}
		s.to.TSC = int64(rate * float64(lastMS-1) / 1000)
		return s
	}
	for observed, want := range map[float64]bool{rate * faster: true, rate: false, rate * faster * faster: false, rate * faster * 1.0005: true} {
		s := ranAt(observed, 1000)
		assert.True(t, s.tellsRatesApart())
		kept, measured := s.keepsRate(rate * faster)
		assert.Equal(t, want, kept, observed)
		assert.InEpsilon(t, observed, measured, 1e-6)
	}
	assert.False(t, ranAt(rate, 200).tellsRatesApart(), "the brackets are a hundredth of the span")
}
