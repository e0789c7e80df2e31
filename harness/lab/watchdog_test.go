package lab

import (
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWatchdogCountsTheTimeThatTheLabWasGiven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, theirs) }()
		start := time.Now()
		machine := &qemu{process: &os.Process{}, channel: ours, exited: make(chan struct{})}
		machine.withheld = func() time.Duration { return time.Since(start) * 2 / 3 }
		close(machine.exited)
		l := &Lab{qemu: machine, channel: &watchedConn{Conn: ours}, ended: make(chan struct{})}
		var err error
		l.session, err = yamux.Client(l.channel, sessionConfig())
		require.NoError(t, err)

		l.watch(heartbeat)
		l.watching.Wait()
		require.ErrorContains(t, l.cause, "silent")
		assert.InEpsilon(t, 3*maxSilentBeats*heartbeat, time.Since(start), 0.02)
	})
}
