// Package scan finds what may be a secret or an ID in a guest's files and in the output of its commands, for an audit
// and for a fingerprint. It returns digests, and no content.
package scan

import (
	"path"
	"strings"
	"time"
)

// Digest stands for some content. Zero stands for none.
type Digest uint64

// Scanner holds what it takes to tell a value from a time, a PID or a counter of one guest.
type Scanner struct {
	// Hash makes the digests. Those of one function can be compared.
	Hash func([]byte) uint64
	// Times are the moments near which a number is a time stamp, in order. There is at least one.
	Times []time.Time
	// LastPID is the highest so far.
	LastPID int
	Uptime  time.Duration
}

// Digest never returns zero.
func (s *Scanner) Digest(content []byte) Digest { return Digest(s.Hash(content) | 1) }

// IsPattern says whether a --file is an absolute path or pattern.
func IsPattern(pattern string) bool {
	_, err := path.Match(pattern, "")
	return err == nil && path.IsAbs(pattern)
}

// UnescapeMount returns the path that a field of /proc/PID/mountinfo stands for.
func UnescapeMount(field string) string {
	return strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(field)
}
