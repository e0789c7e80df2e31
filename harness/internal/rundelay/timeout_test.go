package rundelay

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// withholding returns the meter of a host that withholds a share of all time.
func withholding(share float64) Meter {
	start := time.Now()
	return func() time.Duration { return time.Hour + time.Duration(share*float64(time.Since(start))) }
}

func TestATimeoutExcludesRunQueueDelay(t *testing.T) {
	for share, want := range map[float64]time.Duration{0: time.Minute, 2.0 / 3: 3 * time.Minute, 1: MaxStretch * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			start, hung := time.Now(), errors.New("hung")
			ctx, cancel := withholding(share).WithTimeout(t.Context(), time.Minute, hung)
			defer cancel()
			derived, cancelDerived := context.WithCancel(ctx)
			defer cancelDerived()
			<-derived.Done()
			assert.InEpsilon(t, want, time.Since(start), 0.011, "with a share of %v total", share)
			for _, c := range []context.Context{ctx, derived} {
				assert.Equal(t, context.DeadlineExceeded, c.Err())
				assert.Equal(t, hung, context.Cause(c))
			}
		})
	}
}

func TestATimeoutWithoutACauseNamesItsLength(t *testing.T) {
	ctx, cancel := Host.WithTimeout(t.Context(), time.Millisecond, nil)
	defer cancel()
	<-ctx.Done()
	assert.Equal(t, context.DeadlineExceeded, ctx.Err())
	require.ErrorIs(t, context.Cause(ctx), context.DeadlineExceeded)
	assert.EqualError(t, context.Cause(ctx), "the wait of 1ms ran out")
}

func TestACancelIsNoTimeout(t *testing.T) {
	ctx, cancel := Host.WithTimeout(t.Context(), time.Hour, nil)
	require.NoError(t, ctx.Err())
	cancel()
	assert.Equal(t, context.Canceled, ctx.Err())

	interrupted := errors.New("interrupted")
	parent, interrupt := context.WithCancelCause(t.Context())
	ctx, cancel = Host.WithTimeout(parent, time.Hour, nil)
	defer cancel()
	interrupt(interrupted)
	<-ctx.Done()
	assert.Equal(t, context.Canceled, ctx.Err())
	assert.Equal(t, interrupted, context.Cause(ctx))
}
