package harness

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/reports"
)

// busyFrom returns the meter of a host that withholds two thirds of all time after a moment.
func busyFrom(moment time.Time) rundelay.Meter {
	return func() time.Duration { return max(time.Since(moment), 0) * 2 / 3 }
}

func TestWithin(t *testing.T) {
	bound := Bound{Name: "a bound", Hardware: time.Second, Emulated: time.Minute}
	var hardware platform.Platform
	slow := hardware.OnTCG()
	slow.Bounds = platform.HardwareBounds
	session := newSession(t)
	for _, test := range []struct {
		name            string
		platform        platform.Platform
		observed, stall time.Duration
		stallEnded      time.Duration // after the measurement began
		delays          time.Duration // of the three seconds after it
		want            reports.Outcome
	}{
		{"at the bound", hardware, time.Second, 0, 0, 0, reports.Pass},
		{"a stall does not spoil a pass", hardware, time.Second, time.Hour, time.Second, 0, reports.Pass},
		{"emulation has its own bound", hardware.OnTCG(), time.Minute, 0, 0, 0, reports.Pass},
		{"a slow emulator may have hardware's", slow, time.Minute, 0, 0, 0, reports.Fail},
		{"a stall explains the miss", hardware, time.Minute, time.Minute, time.Second, 0, reports.Error},
		{"the stall is too short", hardware, time.Hour, time.Minute, time.Second, 0, reports.Fail},
		{"the stall came earlier", hardware, time.Minute, time.Minute, -time.Second, 0, reports.Fail},
		{"a busy host explains the miss", hardware, 2 * time.Second, 0, 0, 2 * time.Second, reports.Error},
		{"the host was not that busy", hardware, 4 * time.Second, 0, 0, 2 * time.Second, reports.Fail},
		{"no host is busy enough for years", hardware, 1e5 * time.Hour, 0, 0, 3 * time.Second, reports.Fail},
	} {
		t.Run(test.name, func(t *testing.T) {
			result := runCase(t, session, func(t *T) {
				began := time.Now()
				t.Platform = test.platform
				t.load = &loadWatch{
					meter: t.load.meter, last: began.Add(time.Hour), stalls: []reading{{began.Add(test.stallEnded), test.stall}},
					delays: []reading{{began, 0}, {began.Add(3 * time.Second), test.delays}},
				}
				t.Within("the delay", bound, test.observed, began)
			})
			assert.Equal(t, test.want, result.Outcome, result.Reason)
		})
	}
}

func TestAStallThatHasJustEndedIsSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, watch := time.Now(), newLoadWatch(busyFrom(time.Now()))
		time.Sleep(time.Minute)
		assert.Equal(t, time.Minute-loadTick, watch.stalledWithin(time.Second, began))
	})
}

func TestLongStallsAddUpWithinOneMeasurement(t *testing.T) {
	began := time.Now()
	at := func(end, length int) reading {
		return reading{began.Add(time.Duration(end) * time.Millisecond), time.Duration(length) * time.Millisecond}
	}
	watch := &loadWatch{
		last: began.Add(time.Hour), delays: []reading{{at: began.Add(time.Hour)}},
		stalls: []reading{at(1500, 1400), at(1700, 50), at(3200, 1500), at(9000, 1600)},
	}
	assert.Equal(t, 2900*time.Millisecond, watch.stalledWithin(3250*time.Millisecond, began))
	assert.Equal(t, 1600*time.Millisecond, watch.stalledWithin(2*time.Second, began))
}

func TestWaitsCountTheTimeThatWasGiven(t *testing.T) {
	for _, test := range []struct {
		name           string
		busyAfter      time.Duration // the wait begins after a minute
		patience, wait time.Duration
	}{
		{"an idle host", time.Hour, 10 * time.Second, 10 * time.Second},
		{"a busy host", 0, 30 * time.Second, 30 * time.Second},
		{"a host that gets busy", time.Minute, 10 * time.Second, 30 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			running := &T{ctx: ctx, load: newLoadWatch(busyFrom(time.Now().Add(test.busyAfter)))}
			running.load.start(ctx)
			time.Sleep(time.Minute)
			patience, began := running.Patience(10*time.Second), time.Now()
			wait, stop := running.WithTimeout(patience)
			<-wait.Done()
			assert.InEpsilon(t, test.patience, patience, 0.02, test.name)
			assert.InEpsilon(t, test.wait, time.Since(began), 0.02, test.name)
			stop()
			cancel()
			time.Sleep(loadTick) // for the watch to end
		})
	}
}

func TestAHangIsTheVMMsOnlyWhileTheAdapterAnswers(t *testing.T) {
	session := newSession(t)
	_, err := session.Describe(t.Context())
	require.NoError(t, err)
	target := timeoutTarget{Client: session.target.client, meter: func() time.Duration { return 0 }}
	resume := func(request adapter.Request) (sent int64, err error) {
		err = target.await(t.Context(), time.Second, &request, func(ctx context.Context) error { return target.Client.Resume(ctx, request) })
		return request.TimeoutMS, err
	}

	sent, err := resume(adapter.Request{VM: "a"})
	failure, ok := errors.AsType[*adapter.Error](err)
	require.True(t, ok, err)
	assert.Equal(t, CauseHang, failure.Cause)
	assert.Contains(t, failure.Message, `"clocks"`)
	assert.EqualValues(t, rundelay.MaxStretch*1000, sent)

	_, err = resume(adapter.Request{VM: "deaf"})
	assert.ErrorContains(t, err, "the adapter broke")
}
