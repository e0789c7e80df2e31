package harness

import (
	"path/filepath"
	"slices"

	"github.com/clonecheck/clonecheck/harness/platform"
)

// HasSecondHost says whether this run can move a snapshot to a lesser CPU model; see Case.Moved.
func (t *T) HasSecondHost() bool { return slices.Contains(t.session.SecondHosts, platform.LesserModel) }

// TransferDir returns an unused path, the same on both hosts, for the folder that a case takes to the second one.
func (t *T) TransferDir() string { return t.session.TransferDir() }

// TransferDir is T.TransferDir. The caller removes what an earlier case has left there.
func (s *Session) TransferDir() string { return filepath.Join(s.Dir, "transfer") }

// whyNoSecondHost says which run would have that host.
func whyNoSecondHost(difference platform.Difference) string {
	switch difference {
	case platform.OtherTSCRate:
		return "the case needs a second host with a faster TSC, which only a run with --lab-host intel has"
	case platform.OtherVendor:
		return "the case needs a second host of another vendor, which only a run with --lab-host intel has, and only if the AMD lab can run too"
	}
	return "the case needs a second host with another CPU, which only a run in the lab has"
}
