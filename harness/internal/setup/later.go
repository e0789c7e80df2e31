package setup

import (
	"context"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/worker"
)

// Later is a second lab that boots beside the first. Its clock is ahead, so that what a guest makes of the time differs
// between the two as if they had run in turn.
type Later struct {
	first *Setup
	own   Setup

	starting sync.WaitGroup
	cancel   context.CancelFunc
	client   *worker.Client
}

// StartLater starts that lab, if this host has a core and the memory for it. The caller must call Stop.
func (s *Setup) StartLater(ctx context.Context) *Later {
	l := &Later{first: s, own: *s}
	ctx, l.cancel = context.WithCancel(ctx)
	if s.Place.Lab != nil && s.Workers > 1 && s.capacity.memoryMiB >= 2*s.Place.Lab.MemoryMiB {
		config := *s.Place.Lab
		config.ClockAhead, l.own.Place.Lab = 10*time.Minute, &config
		// If it fails, the first lab does its work.
		l.starting.Go(func() { l.client, _, _ = l.own.Attach(ctx) })
	}
	return l
}

// Worker returns nil if there is no such lab, or if the guest has been packed again since.
func (l *Later) Worker() *worker.Client {
	if l.starting.Wait(); l.own.Guest != l.first.Guest {
		l.Stop()
	}
	return l.client
}

// Stop ends the lab.
func (l *Later) Stop() {
	l.cancel()
	if l.starting.Wait(); l.client != nil {
		l.client.Stop()
		l.client = nil
	}
}
