package soak

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGrowth(t *testing.T) {
	series := func(at func(batch int) reading) (readings []reading) {
		for batch := range 100 {
			readings = append(readings, at(batch))
		}
		return readings
	}
	assert.Empty(t, growth(series(func(batch int) reading { return reading{9 + min(batch, 8), 7, 40, 8000 + batch%7*2000} })), "a warm-up and a sawtooth")
	assert.Equal(t, []string{"threads from 11 to 16"}, growth(series(func(batch int) reading { return reading{9 + batch/10, 7, 40, 8000} })))
	assert.Equal(t, []string{"descriptors from 7 to 8"}, growth(series(func(batch int) reading { return reading{9, 7 + batch/50, 40, 8000} })))
	assert.Equal(t, []string{"mappings from 64 to 115", "KiB of memory from 10400 to 15500"},
		growth(series(func(batch int) reading { return reading{9, 7, 40 + batch, 8000 + 100*batch} })))
}
