package rig

import (
	"errors"
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// RestoreGrown makes a clone with more VPs online than its source had, and returns their number. It takes the
// highest target that the VMM declares valid. If there is none, the guest onlines all its VPs by itself. A clone
// that does not get that number fails VP-1.
func (s *Snapshot) RestoreGrown(request RestoreRequest) (*VM, int) {
	t, online := s.t, len(s.Before.Online)
	count := s.Guest.VPs
	for declared := t.Description.VPCounts; len(declared) > 0 && count > online && !slices.Contains(declared, count); {
		count--
	}
	if !t.Description.Has(adapter.VPTarget) || count == online {
		clone := s.Restore(request)
		for vp := online; vp < s.Guest.VPs; vp++ {
			if _, err := TryAsk(clone, probe.SetOnline, probe.Hotplug{VP: vp, Online: true}); errors.Is(err, probe.ErrFailed) {
				t.For("CPU-1").Failf("VP %d of %s was never started before the boundary, and cannot be now: %v", vp, clone.Name, err)
			} else if err != nil {
				clone.Silentf("%s: %v", clone.Name, err)
			}
		}
		return clone, len(clone.Look().Online)
	}
	request.VPs = &count
	clone := s.CheckRestoresAs(t.For("VP-1"), fmt.Sprint("a target of ", count), request)
	t.Must(harness.Equal(t.For("VP-1"), fmt.Sprint("a target of ", count, ": VPs online"), count, len(clone.Look().Online)))
	return clone, count
}
