package clocks

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/guestagent/probe"
)

func TestTheLeadOfTheTSC(t *testing.T) {
	// The TSC makes two ticks in a nanosecond, and each reading is good to a microsecond.
	pair := func(tsc, raw time.Duration) probe.ClockPair {
		return probe.ClockPair{TSC: 2 * int64(tsc), Doubt: 2000, Raw: raw}
	}
	y := yardstick{from: pair(0, 0), to: pair(time.Second, time.Second)}

	lead, doubt := y.lead(y.to, pair(11*time.Second+time.Millisecond, 11*time.Second))
	assert.InDelta(t, time.Millisecond, lead, 2)
	assert.InDelta(t, 22*time.Microsecond, doubt, 10, "two readings, and ten times the baseline's doubt")

	lead, doubt = y.lead(y.to, pair(0, 2*time.Second))
	assert.InDelta(t, -2*time.Second, lead, 2)
	assert.InDelta(t, 4*time.Microsecond, doubt, 10, "a TSC that went back has no less doubt")
}

func TestOnlyASkewCountsAsTheKernelsComplaint(t *testing.T) {
	assert.Regexp(t, foundUnstable(), "clocksource: timekeeping watchdog on CPU1: Marking clocksource 'tsc' as unstable because the skew is too large:")
	assert.NotRegexp(t, foundUnstable(), "clocksource: timekeeping watchdog on CPU1: wd-tsc-wd read-back delay of 900000ns, attempt 3, marking unstable",
		"a busy host causes that without any boundary")
}
