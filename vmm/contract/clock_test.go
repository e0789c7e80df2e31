package contract

import (
	"math"
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestFrozenIgnoresThePause(t *testing.T) {
	boundary := Time{TSC: 5, Reference: 7}
	for _, pause := range []time.Duration{time.Hour, -time.Hour, math.MaxInt64} {
		got, err := Frozen.Resume(boundary, pause, 2_000_000)
		require.NoError(t, err)
		require.Equal(t, boundary, got)
	}
}

func TestAdvanceIsExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pause := rapid.Int64Range(0, int64(maxPause)).Draw(t, "pause")
		rate := rapid.Int64Range(1, 10_000_000).Draw(t, "rate")
		ticks := new(big.Int).Mul(big.NewInt(pause), big.NewInt(rate))
		ticks.Div(ticks, big.NewInt(1_000_000))
		got, err := Advance.Resume(Time{TSC: 5, Reference: 7}, time.Duration(pause), uint64(rate))
		require.NoError(t, err)
		require.Equal(t, Time{TSC: 5 + ticks.Uint64(), Reference: time.Duration(7 + pause)}, got)
	})
}

func TestResumeRefuses(t *testing.T) {
	for _, c := range []struct {
		policy   ClockPolicy
		boundary Time
		pause    time.Duration
		rate     uint64
		reason   string
	}{
		{"", Time{}, 0, 1, "unknown clock policy"},
		{Advance, Time{}, -time.Second, 1, "1s behind"},
		{Advance, Time{}, maxPause + 1, 1, "overflows"},
		{Advance, Time{}, time.Hour, math.MaxUint64, "overflows"},
		{Advance, Time{TSC: math.MaxUint64}, time.Second, 1, "overflows"},
		{Advance, Time{Reference: math.MaxInt64}, time.Second, 1, "overflows"},
	} {
		_, err := c.policy.Resume(c.boundary, c.pause, c.rate)
		require.ErrorContains(t, err, c.reason)
	}
}
