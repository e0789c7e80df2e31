package clocks

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOffsetsAreGroupedByTheirDistance(t *testing.T) {
	o := offsets{{VP: 0, Ticks: -50}, {VP: 1, Ticks: -53}, {VP: 2, Ticks: -50}, {VP: 3, Ticks: -53}}
	assert.False(t, o.equal())
	assert.Equal(t, "VPs [0 2] have -50; VPs [1 3] are -3 ticks from that", o.String())
	assert.True(t, offsets{o[0], o[2]}.equal())
}
