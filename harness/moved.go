package harness

import (
	"path/filepath"

	"github.com/clonecheck/clonecheck/harness/internal/hostinfo"
)

// HasSecondHost says whether this run can do the cases that have a Case.Moved.
func (t *T) HasSecondHost() bool { return t.session.HasSecondHost }

// Luggage returns an unused path, the same on both hosts, for the folder that a case takes to the second one.
func (t *T) Luggage() string { return t.session.Luggage() }

// Luggage is T.Luggage. The caller removes what an earlier case has left there.
func (s *Session) Luggage() string { return filepath.Join(s.Dir, "luggage") }

// HostFlags returns the flags of this host's CPU, as in /proc/cpuinfo, and its vendor.
func (t *T) HostFlags() (flags []string, vendor string) {
	host := hostinfo.Read()
	return host.Flags, host.Vendor
}
