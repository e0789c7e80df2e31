package generation

import (
	"fmt"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/rig"
)

var sharedState = harness.Critical("Clones draw the same keys, UUIDs and sequence numbers from their kernels, until those reseed by themselves up to a minute later.")

// sharedDraws counts the values that two clones have each drawn for themselves. A draw from before the boundary is in both
// lists too, but with the same reading of the counter.
func sharedDraws(first, second []probe.Draw) (count int) {
	counters := map[uint64]uint64{}
	for _, draw := range first {
		counters[draw.Value] = draw.Counter
	}
	for _, draw := range second {
		if counter, both := counters[draw.Value]; both && counter != draw.Counter {
			count++
		}
	}
	return count
}

// kernelRandom needs no ID device. Linux's output follows from its key alone: RDSEED, RDRAND and the timing of interrupts
// reach the key only at a reseed. A periodic one can fall just after the boundary, so different draws prove nothing.
func kernelRandom(t *harness.T) {
	d := t.Description
	if d.GenerationDevice != "acpi" && d.Has(adapter.Entropy) && !slices.Contains(d.HarnessProvides, adapter.Entropy) {
		t.Unsupportedf(reports.LacksFeature, "the kernel does not watch this target's ID, and the target's own repair reseeds it, which ENT-1 judges")
	}
	const attempts = 3
	for range attempts {
		shared, reseeded := drawInTwoClones(t)
		if shared == 0 && !reseeded {
			continue
		}
		observed := fmt.Sprintf("%d equal draws of 64 bits, and no reseed for a fork", shared)
		if reseeded {
			observed = "a reseed for a fork in each"
			t.Notef("The clones shared %d draws before their kernels had acted on the notice. Only a held workload is safe from that.", shared)
		}
		t.Risking(sharedState).Check("the kernels' random state in two clones without repair", reseeded, "one for each", observed)
		return
	}
	t.Unavailablef("the clones' draws differed in %d attempts, but with no reseed for a fork that proves nothing", attempts)
}

// drawInTwoClones returns the number of draws that they share, and whether both kernels have reseeded for a fork.
func drawInTwoClones(t *harness.T) (shared int, reseeded bool) {
	// On a second VP, a reseed that is due could run before the first draw. A booted source keeps other faults of a restore out.
	source := rig.Boot(t, rig.Guest{VPs: 1})
	before := source.Before()
	rig.Ask(source, probe.StartDraws, t.Patience(2*time.Millisecond))
	snapshot := source.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &before})
	var draws [2][]probe.Draw
	reseeded = true
	for i := range draws {
		clone := snapshot.Raw()
		clone.Look() // The clone may not have run yet.
		draws[i] = rig.Ask(clone, probe.StopDraws, rig.None)
		var patience time.Duration
		if t.Description.Has(adapter.GenerationID) {
			patience = t.Patience(time.Second)
		}
		reseeded = reseeded && rig.Eventually(t, patience, func() bool { return clone.Look().ForkReseeds > before.ForkReseeds })
		clone.Destroy()
	}
	return sharedDraws(draws[0], draws[1]), reseeded
}
