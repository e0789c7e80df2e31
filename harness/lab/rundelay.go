package lab

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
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

// sleep reports whether d passed, excluding run-queue delay, before ctx ended.
func (l *Lab) sleep(ctx context.Context, d time.Duration) bool {
	rundelay.Sleep(ctx, d, d, l.delay.Stopwatch())
	return ctx.Err() == nil
}
