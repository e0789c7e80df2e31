package lab

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
)

// The lab's one CPU may be shared by many spinning VPs, so the watchdog asks rarely and waits long.
const (
	heartbeat      = 10 * time.Second
	maxSilentBeats = 12
)

// errChannel marks a failure of the channel itself, which always ends the lab.
var errChannel = errors.New("the channel to the lab broke")

// watchedConn notes every sign of life from the lab.
type watchedConn struct {
	net.Conn
	heard atomic.Bool
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.heard.Store(true)
	}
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

// watch ends the lab when QEMU exits or the lab falls silent. It counts beats and not elapsed time,
// so a host that was suspended does not take the lab for frozen.
func (l *Lab) watch(beat time.Duration) {
	ticker := time.NewTicker(beat)
	defer ticker.Stop()
	for silent := 0; silent < maxSilentBeats; {
		select {
		case <-l.session.CloseChan():
			// QEMU's exit is what closes the channel, and its status says more than our kill would.
			select {
			case <-l.qemu.exited:
			case <-time.After(time.Second):
			}
			l.die(func() string { return "QEMU ended with " + l.qemu.status })
			return
		case <-ticker.C:
		}
		if l.channel.heard.Swap(false) {
			silent = 0
		} else if silent++; silent == 1 {
			l.watching.Go(func() { _, _ = l.session.Ping() })
		}
	}
	l.die(func() string { return fmt.Sprintf("it was silent for %v and was killed", maxSilentBeats*beat) })
}

func (l *Lab) die(reason func() string) {
	l.stop(func() error { return fmt.Errorf("%w: %s%s", ErrDied, reason(), l.qemu.console.quote()) })
}

// tail keeps the end of the console.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	const keep = 4096
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-keep):]
	return len(p), nil
}

// quote returns the last lines, safe to print on a terminal.
func (t *tail) quote() string {
	const keep = 30
	t.mu.Lock()
	defer t.mu.Unlock()
	text := strings.TrimSpace(strings.Map(func(r rune) rune {
		if r == '\n' || unicode.IsPrint(r) {
			return r
		}
		return -1
	}, string(t.text)))
	if text == "" {
		return "; its console is empty"
	}
	lines := strings.Split(text, "\n")
	return "; its console ends with:\n  " + strings.Join(lines[max(0, len(lines)-keep):], "\n  ")
}
