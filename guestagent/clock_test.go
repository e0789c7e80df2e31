package guestagent

import (
	"bytes"
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// lateLine delays each request that has the host's time, and the first hello before it.
type lateLine struct {
	net.Conn
	hellos *int
}

func (l lateLine) Write(frame []byte) (int, error) {
	delay := 10 * time.Millisecond
	if bytes.Contains(frame, []byte(`"hello"`)) {
		if *l.hellos++; *l.hellos == 1 {
			delay = 3 * time.Second
		}
	} else if bytes.Contains(frame, []byte("wall_clock_ns")) {
		delay = 2 * time.Second
	}
	time.Sleep(delay)
	return l.Conn.Write(frame)
}

func TestASlowRequestDoesNotLeaveTheClockBehind(t *testing.T) {
	for _, isClone := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			m, hellos := newMachine(), 0
			host := connect(t, m)
			dial := host.Dial
			host.Dial = func(ctx context.Context) (net.Conn, error) {
				conn, err := dial(ctx)
				return lateLine{conn, &hellos}, err
			}
			declared, err := host.Prepare(t.Context(), "P")
			require.NoError(t, err)
			if isClone {
				m.with(func() { m.id = cloneID })
				_, err = host.Repair(t.Context(), declared, fullOrder())
			} else {
				err = host.Resume(t.Context(), "P")
			}
			require.NoError(t, err)
			assert.Equal(t, 10*time.Millisecond, time.Since(m.clock), "clone: %t", isClone)
			assert.Equal(t, 2, hellos)
		})
	}
}
