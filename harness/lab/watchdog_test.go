package lab

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab/internal/emulator"
)

type endedProcess struct{ emulator.Process }

func (endedProcess) Kill() {}

func TestWatchdogExcludesRunQueueDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, theirs) }()
		start := time.Now()
		l := &Lab{process: endedProcess{}, console: &tail{}, channel: &watchedConn{Conn: ours}, ended: make(chan struct{})}
		l.delay = func() time.Duration { return time.Since(start) * 2 / 3 }
		var err error
		l.session, err = yamux.Client(l.channel, sessionConfig())
		require.NoError(t, err)

		l.watch(heartbeat)
		l.watching.Wait()
		require.ErrorContains(t, l.cause, "silent")
		assert.InEpsilon(t, 3*maxSilentBeats*heartbeat, time.Since(start), 0.02)
	})
}
