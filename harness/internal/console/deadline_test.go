package console

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
)

// synctest's clock is a fake, so these times are exact.
func TestOneDeadlineCoversAllTheWorkAndNoneOfTheRunning(t *testing.T) {
	const never = 1000 * time.Hour
	for name, test := range map[string]struct {
		options           Options
		ready, text, ends time.Duration
		failure           string
	}{
		"a slow start":              {Options{}, never, never, 10 * time.Second, "--timeout 10s passed while starting"},
		"the waits add up":          {Options{Until: "up"}, 6 * time.Second, 12 * time.Second, 10 * time.Second, `while waiting for "up"`},
		"--for is not counted":      {Options{Until: "up", For: time.Hour}, 6 * time.Second, 9 * time.Second, time.Hour + 9*time.Second, ""},
		"a VM that is left running": {Options{}, 9 * time.Second, never, 2 * never, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			ctx, deadline := NewDeadline(t.Context(), 10*time.Second, "starting")
			f := &follower{
				Options: test.options, events: make(chan *worker.Event, 3), vms: make([]vmState, 1), allReady: make(chan struct{}),
				screen: screen{out: io.Discard, status: io.Discard, vms: 1},
			}
			f.Deadline, f.vms[0].awaited, f.vms[0].seen = deadline, f.Until, f.Until == ""
			defer time.AfterFunc(test.ready, func() { f.events <- &worker.Event{Kind: worker.Ready} }).Stop()
			defer time.AfterFunc(test.text, func() { f.events <- &worker.Event{Console: []byte("up")} }).Stop()
			defer time.AfterFunc(2*never, func() { f.events <- &worker.Event{Kind: worker.Stopped} }).Stop()
			if err := f.watch(ctx); test.failure == "" {
				require.NoError(t, err, name)
			} else {
				require.ErrorContains(t, err, test.failure, name)
				assert.Equal(t, exit.Failed, exit.Of(err), name)
			}
			assert.Equal(t, test.ends, time.Since(began), name)
		})
	}
}

func TestADeadlineCarriesOnWithWhatWasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		ctx, deadline := NewDeadline(t.Context(), 10*time.Second, "booting")
		time.Sleep(7 * time.Second)
		deadline.Pause()
		time.Sleep(time.Hour)
		deadline.Await("taking the snapshot")
		assert.Equal(t, 2700*time.Millisecond, deadline.share())
		<-ctx.Done()
		assert.Equal(t, time.Hour+10*time.Second, time.Since(began))
		assert.EqualError(t, deadline.Blame(context.Canceled), "--timeout 10s passed while taking the snapshot")
	})
}
