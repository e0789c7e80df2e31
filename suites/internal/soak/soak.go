// Package soak has the case behind `clonecheck soak`: many restores in one adapter process, some of them
// cancelled or sabotaged. Each run of the case is one batch, so that no batch outlasts a case's time.
package soak

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

const batchSize = 10

// Plan is a soak's length and seed.
type Plan struct {
	Restores int
	Seed     uint64
}

// Save must be called for a guest before the case runs. It returns the file that the case reads.
func (p Plan) Save(guest harness.Guest) (string, error) { return rig.SavePlan(guest, p) }

// Batches is how often the case must run.
func (p Plan) Batches() int { return (p.Restores + batchSize - 1) / batchSize }

// Case is one batch.
var Case = harness.Case{
	ID: "soak", Title: "Many restores in one process, with cancellations and guest faults",
	Needs: []adapter.Capability{adapter.Repair, adapter.RepairFailures, adapter.Cancel}, Run: runBatch,
}

// history lasts from batch to batch.
type history struct {
	random      *rand.Rand
	pid         int
	done        int
	outcomes    map[string]int
	generations map[protocol.Generation]bool
	readings    []reading
	// typical is the time of the latest undisturbed restore.
	typical time.Duration
}

// batch is the state of one run of the case.
type batch struct {
	*history
	t              *harness.T
	plain, proxied *rig.Snapshot
}

func runBatch(t *harness.T) {
	plan := rig.LoadPlan[Plan](t)
	b := batch{t: t, plain: rig.Template(t, rig.Plain), proxied: rig.Template(t, rig.Proxied)}
	b.history = harness.Shared(t, "soak", func(string) *history {
		return &history{
			random: rand.New(rand.NewPCG(plan.Seed, 0)), pid: t.TargetPID, typical: t.Patience(50 * time.Millisecond),
			outcomes: map[string]int{}, generations: map[protocol.Generation]bool{},
		}
	})
	if t.TargetPID != b.pid {
		t.Brokenf("the adapter was restarted, which would hide what it had leaked")
	}
	baseline := b.plain.Baseline()
	for range min(batchSize, plan.Restores-b.done) {
		b.done++
		way := ways[b.random.IntN(len(ways))]
		what := fmt.Sprintf("restore %d, %s", b.done, way.name)
		clone := way.run(b, what)
		ending := "ready"
		if failure := clone.Restoring().Wait(); failure != nil {
			ending = "error " + string(failure.Cause)
		} else {
			b.checkReady(what, clone)
			clone.Destroy()
		}
		b.outcomes[way.name+" → "+ending]++
		// A failed clone must have left nothing even before it is destroyed.
		baseline.CheckNothingLeft(what, clone)
		clone.Destroy()
	}
	now := read(t)
	b.readings = append(b.readings, now)
	t.Notef("%d of %d restores: %s", b.done, plan.Restores, now)
	if b.done < plan.Restores {
		return
	}
	for _, outcome := range slices.Sorted(maps.Keys(b.outcomes)) {
		t.Notef("%5d %s", b.outcomes[outcome], outcome)
	}
	grown := growth(b.readings)
	t.Check("what has grown", len(grown) == 0, "nothing", strings.Join(grown, ", "))
}

func (b batch) checkReady(what string, clone *rig.VM) {
	b.t.Must(clone.CheckWorking(what))
	if b.t.Description.Has(adapter.GenerationID) {
		generation := clone.Look().Generation
		fresh := !b.generations[generation] && generation != b.plain.Before.Generation && generation != b.proxied.Before.Generation
		b.t.Must(b.t.Check(what+": the generation ID", fresh, "a new one", generation))
		b.generations[generation] = true
	}
}
