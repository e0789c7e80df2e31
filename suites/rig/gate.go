package rig

import (
	"crypto/rand"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/clonecheck/clonecheck/harness"
)

// Gated is a source of random bytes that answers no draw until the given number have come, or patience has passed.
// Restores that draw from it are therefore in progress together, unless their VMM runs them one after another.
func Gated(t *harness.T, draws int, patience time.Duration) *Source {
	waiting, open := t.WithTimeout(patience)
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
