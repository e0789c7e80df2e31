package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/clonecheck/clonecheck/harness/internal/child"
)

// The lab's one CPU may be shared by many spinning VPs, so the watchdog asks rarely and waits long.
const (
	heartbeat      = 10 * time.Second
	maxSilentBeats = 12
)

// errChannel marks a failure of the channel itself, which always ends the lab.
var errChannel = errors.New("the channel to the lab broke")

// watchedConn counts the bytes from the lab, each a sign of life.
type watchedConn struct {
	net.Conn
	heard atomic.Int64
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.heard.Add(int64(n))
	return n, err
}

// Write marks its error, because yamux hands it to a caller before it closes the session.
func (c *watchedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err != nil {
		err = fmt.Errorf("%w: %w", errChannel, err)
	}
	return n, err
}

// watch ends the lab when the emulator exits or the lab falls silent. A beat is as WithTimeout counts it.
// It counts beats, so a host that was suspended does not take the lab for frozen.
func (l *Lab) watch(beat time.Duration) {
	var lastHeard int64
	for silent := 0; silent < maxSilentBeats; {
		timer, cancel := l.WithTimeout(context.Background(), beat, nil)
		select {
		case <-l.session.CloseChan():
			cancel()
			// The emulator's exit is what closes the channel, and its status says more than our kill would.
			select {
			case <-l.process.Exited():
			case <-time.After(time.Second):
			}
			l.die(func() string { return l.emulator + " ended with " + l.process.Ending() })
			return
		case <-timer.Done():
			cancel()
		}
		if heard := l.channel.heard.Load(); heard != lastHeard {
			lastHeard, silent = heard, 0
		} else if silent++; silent == 1 {
			l.watching.Go(func() { _, _ = l.session.Ping() })
		}
	}
	l.die(func() string { return fmt.Sprintf("it was silent for %v and was killed", maxSilentBeats*beat) })
}

func (l *Lab) die(reason func() string) {
	l.stop(func() error { return fmt.Errorf("%w: %s%s", ErrDied, reason(), l.console.quote()) })
}

// tail keeps the console for an error, and copies it to log, if that is set.
type tail struct {
	child.Tail
	log io.Writer
}

func (t *tail) Write(p []byte) (int, error) {
	if t.log != nil {
		_, _ = t.log.Write(p) // A log on a full disk must not block the console.
	}
	return t.Tail.Write(p)
}

// quote returns the last lines, safe to print on a terminal.
func (t *tail) quote() string {
	const keepBytes, keep = 4096, 30
	all := t.Bytes()
	text := strings.TrimSpace(strings.Map(func(r rune) rune {
		if r == '\n' || unicode.IsPrint(r) {
			return r
		}
		return -1
	}, string(all[max(0, len(all)-keepBytes):])))
	if text == "" {
		return "; its console is empty"
	}
	lines := strings.Split(text, "\n")
	return "; its console ends with:\n  " + strings.Join(lines[max(0, len(lines)-keep):], "\n  ")
}
