package kick

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestTheThreadIsInterruptedAfterTheMark(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	var marked atomic.Bool
	defer WhenDone(ctx, func() { marked.Store(true) })()
	for !marked.Load() {
		require.ErrorIs(t, unix.Nanosleep(&unix.Timespec{Sec: 10}, nil), unix.EINTR)
	}
}

func TestReleaseWaitsForAKickUnderWay(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var marked atomic.Bool
	release := WhenDone(ctx, func() {
		time.Sleep(20 * time.Millisecond)
		marked.Store(true)
	})
	cancel()
	release()
	require.True(t, marked.Load())
}

func TestNothingFollowsRelease(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var marked atomic.Bool
	WhenDone(ctx, func() { marked.Store(true) })()
	cancel()
	require.Never(t, marked.Load, 50*time.Millisecond, time.Millisecond)
}
