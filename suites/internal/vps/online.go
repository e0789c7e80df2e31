package vps

import (
	"errors"
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// These harms are the same whichever requirement a case charges.
var (
	wrongVPs = harness.Major("The guest has more or fewer VPs than it should, or cannot tell them apart.")
	deadVP   = harness.Critical("A thread on one of the VPs hangs or computes wrong results.")
)

// CheckOnline checks that exactly vCPUs 0..count-1 are online, each with its own hardware ID, and that each works.
func CheckOnline(vm *rig.VM, what string, count int) {
	t := vm.T
	t.Must(harness.Equal(t.Risking(wrongVPs), what+": the online VPs", fmt.Sprint(rig.FirstVPs(count)), fmt.Sprint(vm.Look().Online)))
	const upTo = 10_000
	const sumOfSquares = upTo * (upTo + 1) * (2*upTo + 1) / 6
	ids, working := map[int]bool{}, 0
	worked, err := rig.TryAsk(vm, probe.Work, upTo)
	t.Must(t.Risking(deadVP).Check(what+": the VPs answer", err == nil, "no error", err))
	for _, w := range worked {
		if id, consistent := w.HardwareID.Number(); consistent {
			ids[id] = true
		}
		if w.Sum == sumOfSquares {
			working++
		}
	}
	t.Risking(wrongVPs).Check(what+": "+probe.HardwareIDName+"s", len(ids) == count, fmt.Sprint(count, " different ones"), fmt.Sprintf("%+v", worked))
	harness.Equal(t.Risking(deadVP), what+": VPs that worked out the right sum", count, working)
}

// ValidTarget says whether the target declares count as a VP target.
func ValidTarget(t *harness.T, count int) bool {
	return len(t.Description.VPCounts) == 0 || slices.Contains(t.Description.VPCounts, count)
}

// RestoreGrown makes a clone with more vCPUs online than its source had, and returns their number. It takes the
// highest target that the VMM declares valid. If there is none, the guest onlines all its vCPUs by itself. A clone
// that does not get that number fails VP-1.
func RestoreGrown(s *rig.Snapshot, request rig.RestoreRequest) (*rig.VM, int) {
	t, online := s.T, len(s.Before.Online)
	count := s.Guest.VPs
	for count > online && !ValidTarget(t, count) {
		count--
	}
	if !t.Description.Has(adapter.VPTarget) || count == online {
		clone := s.Restore(request)
		for vp := online; vp < s.Guest.VPs; vp++ {
			if _, err := rig.TryAsk(clone, probe.SetOnline, probe.Hotplug{VP: vp, Online: true}); errors.Is(err, probe.ErrFailed) {
				t.For("CPU-1").Risking(harness.Minor("A guest with spare VPs cannot bring them online.")).
					Failf("VP %d of %s was never started before the boundary, and cannot be now: %v", vp, clone.Name, err)
			} else if err != nil {
				clone.Silentf("%s: %v", clone.Name, err)
			}
		}
		return clone, len(clone.Look().Online)
	}
	request.VPs = &count
	clone, what := s.Begin(request), fmt.Sprint("a target of ", count)
	rig.During(t, "VP-1", func() { clone.CheckRestored(what) })
	t.Must(harness.Equal(t.For("VP-1"), what+": VPs online", count, len(clone.Look().Online)))
	return clone, count
}
