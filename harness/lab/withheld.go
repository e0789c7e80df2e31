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

// Withheld returns the time for which the host has kept the lab's CPU waiting for a core. The lab's clock
// runs on meanwhile.
func (l *Lab) Withheld() time.Duration { return l.qemu.withheld() }

// reportWithheld keeps the lab's init told of Withheld until the lab ends.
func (l *Lab) reportWithheld() {
	s, err := l.open(request{Op: opWithheld})
	if err != nil {
		return
	}
	defer s.abandon()
	var reported time.Duration
	for {
		if now := l.Withheld(); now-reported >= reportStep {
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

func serveWithheld(s *stream) {
	var withheld time.Duration
	for binary.Read(s.conn, binary.BigEndian, &withheld) == nil {
		// This fails only while the lab's RAM is full, and the next report makes up for it.
		_ = rundelay.Publish(withheld)
	}
}

// sleep reports whether the lab was given d before ctx ended.
func (l *Lab) sleep(ctx context.Context, d time.Duration) bool {
	timer, cancel := l.qemu.withheld.WithTimeout(ctx, d, nil)
	defer cancel()
	<-timer.Done()
	return ctx.Err() == nil
}
