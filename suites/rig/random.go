package rig

import (
	"crypto/sha256"
	"crypto/sha3"
	"fmt"
	"io"
	"net"
	"sync/atomic"

	"github.com/clonecheck/clonecheck/harness"
)

// Source stands in for the host's generator, and counts its draws from outside the target.
type Source struct {
	Path  string
	draws atomic.Int32
}

// Known returns bytes that are the same in every run, and different for each label.
func Known(label string, length int) []byte { return sha3.SumSHAKE128([]byte(label), length) }

// Digest names a seed in a report, which must not hold the seed itself.
func Digest(seed []byte) string {
	return fmt.Sprintf("%d bytes, SHA-256 %.6x", len(seed), sha256.Sum256(seed))
}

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
	listener, err := net.Listen("unix", s.Path)
	t.Try(err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.draws.Add(1)
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return s
}

// Draws counts the draws so far.
func (s *Source) Draws() int { return int(s.draws.Load()) }
