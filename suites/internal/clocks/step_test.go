package clocks

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func at(firstMS, lastMS int) bracket {
	start := time.Unix(1000, 0)
	return bracket{start.Add(time.Duration(firstMS) * time.Millisecond), start.Add(time.Duration(lastMS) * time.Millisecond)}
}

func TestJudgingSteps(t *testing.T) {
	const ms = time.Millisecond
	c := crossing{before: reading{host: at(0, 10)}, stopped: at(20, 40), started: at(3040, 3100), after: reading{host: at(3120, 3130)}}
	assert.Equal(t, interval{30 * ms, 130 * ms}, c.step(false))
	assert.Equal(t, interval{3110 * ms, 3130 * ms}, c.step(true))
	assert.True(t, c.tellsApart(50*ms))

	assert.Zero(t, outside(80*ms, c.step(false)))
	assert.Zero(t, outside(3120*ms, c.step(true)))
	assert.Greater(t, outside(3120*ms, c.step(false)), 2900*ms, "a frozen clock that counted the pause")
	assert.Greater(t, outside(80*ms, c.step(true)), 2900*ms, "an advancing clock that did not")
	assert.Greater(t, outside(-time.Second, c.step(false)), time.Second, "a clock that went back")
}

func TestWideBracketsProveNothing(t *testing.T) {
	slowReading := crossing{before: reading{host: at(0, 2500)}, stopped: at(2500, 2510), started: at(4510, 4520), after: reading{host: at(4520, 4530)}}
	assert.False(t, slowReading.tellsApart(0))
	shortPause := crossing{before: reading{host: at(0, 1)}, stopped: at(1, 2), started: at(82, 83), after: reading{host: at(83, 84)}}
	assert.False(t, shortPause.tellsApart(50*time.Millisecond), "a step between the two would be within the slack of both")
}

func TestAWaitEndsHalfATurnOfTheACPITimerAway(t *testing.T) {
	assert.Equal(t, 4687*time.Millisecond, pmTimerTurn.Round(time.Millisecond))
	for d := -3 * pmTimerTurn; d < 3*pmTimerTurn; d += 100 * time.Millisecond {
		wait := untilHalfTurn(d)
		assert.True(t, wait >= 0 && wait < pmTimerTurn, "%v after %v", wait, d)
		assert.Equal(t, pmTimerTurn/2, (d+wait+4*pmTimerTurn)%pmTimerTurn, "after %v", d)
	}
}
