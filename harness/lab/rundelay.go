package lab

import (
	"cmp"
	"context"
	"encoding/binary"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
	"github.com/clonecheck/clonecheck/harness/lab/internal/emulator"
)

// Each report interrupts the lab's guests, so a lab that has its core to itself gets almost none.
const (
	reportInterval = 500 * time.Millisecond
	reportStep     = 100 * time.Millisecond
)

// RunDelay returns the time for which the host has kept the lab's CPU waiting for a core. The lab's clock
// runs on meanwhile.
func (l *Lab) RunDelay() time.Duration { return l.delay() }

// reportRunDelay keeps the lab's init told of RunDelay until the lab ends.
func (l *Lab) reportRunDelay() {
	s, err := l.open(request{Op: opRunDelay})
	if err != nil {
		return
	}
	defer s.abandon()
	var reported time.Duration
	for {
		if now := l.RunDelay(); now-reported >= reportStep {
			if binary.Write(s.conn, binary.BigEndian, now) != nil {
				return
			}
			reported = now
		}
		select {
		case <-l.session.CloseChan():
			return
		case <-time.After(reportInterval):
		}
	}
}

func serveRunDelay(s *stream) {
	var delay time.Duration
	for binary.Read(s.conn, binary.BigEndian, &delay) == nil {
		// This fails only while the lab's RAM is full, and the next report makes up for it.
		_ = rundelay.Publish(delay)
	}
}

// WithTimeout is rundelay.Meter.WithTimeout for a wait on the lab. Where the lab counts its time in instructions,
// so does d, and no load on this host ends the wait.
func (l *Lab) WithTimeout(parent context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	counter, counts := l.process.(emulator.Counter)
	if !counts {
		return l.delay.WithTimeout(parent, d, cause)
	}
	start, delayed, counted := time.Now(), l.delay(), counter.Time()
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		rundelay.Sleep(ctx, d, d, func() time.Duration {
			// The second term ends the wait for an emulator that has stopped counting.
			return max(counter.Time()-counted, (time.Since(start)-(l.delay()-delayed))/rundelay.MaxStretch)
		})
		cancel(cmp.Or[error](cause, rundelay.TimeoutError(d)))
	}()
	return ctx, func() { cancel(nil) }
}

// sleep reports whether d passed, as WithTimeout counts it, before ctx ended.
func (l *Lab) sleep(ctx context.Context, d time.Duration) bool {
	timer, cancel := l.WithTimeout(ctx, d, nil)
	defer cancel()
	<-timer.Done()
	return ctx.Err() == nil
}
