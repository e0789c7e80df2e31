// Package soak is `clonecheck soak`: many restores in one adapter process, some of them cancelled or sabotaged.
package soak

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/rig"
)

const batchSize = 10

// Plan is a soak's length and seed.
type Plan struct {
	Restores int
	Seed     uint64
}

// Validate names the flag that is wrong.
func (p Plan) Validate() error {
	// Growth shows only between two batches.
	if p.Restores < 2*batchSize || p.Restores > 1_000_000 {
		return fmt.Errorf("--restores is %d; use %d to 1000000", p.Restores, 2*batchSize)
	}
	return nil
}

// Result is a soak in which every restore ended as it should.
type Result struct {
	// Outcomes counts the restores by their way and their ending.
	Outcomes map[string]int
	// Grown describes each resource of which the target holds more in the end.
	Grown []string
}

// String returns a line for each outcome.
func (r Result) String() string {
	var text strings.Builder
	for _, outcome := range slices.Sorted(maps.Keys(r.Outcomes)) {
		fmt.Fprintf(&text, "%5d %s\n", r.Outcomes[outcome], reports.Printable(outcome))
	}
	return text.String()
}

var needs = []adapter.Capability{adapter.Repair, adapter.RepairFailures, adapter.Cancel}

// Run restores in batches, each with the time limit of a case and a line of progress.
func Run(ctx context.Context, session *harness.Session, plan Plan, progress func(line string)) (Result, error) {
	h := &history{
		random: rand.New(rand.NewPCG(plan.Seed, 0)), outcomes: map[string]int{}, generations: map[protocol.Generation]bool{},
	}
	var readings []reading
	for h.done < plan.Restores {
		now, err := harness.Perform(ctx, session, needs, func(t *harness.T) reading {
			return h.runBatch(t, min(batchSize, plan.Restores-h.done))
		})
		if err != nil {
			return Result{}, err
		}
		readings = append(readings, now)
		progress(fmt.Sprintf("%d of %d restores: %s", h.done, plan.Restores, now))
	}
	return Result{h.outcomes, growth(readings)}, nil
}

// history lasts from batch to batch.
type history struct {
	random      *rand.Rand
	pid         int
	done        int
	outcomes    map[string]int
	generations map[protocol.Generation]bool
	// typical is the time of the latest undisturbed restore.
	typical time.Duration
}

// batch is the state of some restores that share a time limit.
type batch struct {
	*history
	t              *harness.T
	plain, proxied *rig.Snapshot
}

func (h *history) runBatch(t *harness.T, restores int) reading {
	b := batch{history: h, t: t, plain: rig.Template(t, rig.Plain), proxied: rig.Template(t, rig.Proxied)}
	if b.done == 0 {
		b.pid, b.typical = t.TargetPID, t.Patience(50*time.Millisecond)
		// Every later restore of this snapshot is made to fail. A VMM may also learn from one that works.
		b.proxied.Clone().Destroy()
	}
	if t.TargetPID != b.pid {
		t.Brokenf("the adapter was restarted, which would hide what it had leaked")
	}
	baseline := b.plain.Baseline()
	for range restores {
		b.done++
		way := ways[b.random.IntN(len(ways))]
		what := fmt.Sprintf("restore %d, %s", b.done, way.name)
		clone := way.run(b, what)
		ending := "ready"
		if failure := clone.Restoring.Wait(); failure != nil {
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
	return read(t)
}

func (b batch) checkReady(what string, clone *rig.VM) {
	b.t.Must(clone.CheckWorking(b.t.For(rig.Liveness), what))
	if b.t.Description.Has(adapter.GenerationID) {
		generation := clone.Look().Generation
		fresh := !b.generations[generation] && generation != b.plain.Before.Generation && generation != b.proxied.Before.Generation
		b.t.Must(b.t.Check(what+": the generation ID", fresh, "a new one", generation))
		b.generations[generation] = true
	}
}
