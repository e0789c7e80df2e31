// Package random stands in for the host's random number generator, from which a VMM draws generation IDs and seeds.
package random

import (
	"crypto/rand"
	"crypto/sha3"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
)

// Source stands in for the host's generator, and counts its draws from outside the target.
type Source struct {
	Path  string
	draws atomic.Int32
}

// Known returns bytes that are the same in every run, and different for each label.
func Known(label string, length int) []byte { return sha3.SumSHAKE128([]byte(label), length) }

// Giving returns a source whose every draw gets these bytes and no more.
func Giving(t *harness.T, bytes []byte) *Source {
	return newSource(t, func(conn net.Conn) { _, _ = conn.Write(bytes) })
}

// Blocking returns a source that never answers.
func Blocking(t *harness.T) *Source {
	return newSource(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
}

func newSource(t *harness.T, serve func(net.Conn)) *Source {
	s := &Source{Path: t.NewPath("random")}
	resources.Serve(t, s.Path, func(conn net.Conn) {
		s.draws.Add(1)
		serve(conn)
	})
	return s
}

// Draws counts the draws so far.
func (s *Source) Draws() int { return int(s.draws.Load()) }

// Gated is a source of random bytes that answers no draw until the given number have come, or the timeout has passed.
// Restores that draw from it are therefore in progress together, unless their VMM runs them one after another.
func Gated(t *harness.T, draws int, timeout time.Duration) *Source {
	waiting, open := t.WithTimeout(timeout)
	t.Cleanup(open)
	var arrived atomic.Int32
	return newSource(t, func(conn net.Conn) {
		if int(arrived.Add(1)) >= draws {
			open()
		}
		<-waiting.Done()
		_, _ = io.CopyN(conn, rand.Reader, 1024)
	})
}

// RestartAdapter is for a check that values do not repeat between two processes of the VMM. The harness cannot
// restart an adapter that it only attached to, and the requirement is then partial.
func RestartAdapter(t *harness.T) {
	before := t.TargetPID
	if t.RestartTarget(); t.TargetPID == before {
		t.Unprovenf("that nothing repeats in a second process: the adapter was attached to, so it cannot be restarted")
	}
}
