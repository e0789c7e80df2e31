package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/internal/proxy"
	"github.com/clonecheck/clonecheck/suites/internal/random"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// batch is restores of one snapshot that are in progress together. The handshake proxy holds each in its repair.
type batch struct {
	t      *harness.T
	clones []*rig.VM
	// seeds has each clone's seed as its guest received it. It is complete once finish has returned.
	seeds [][]byte
	// release lets the repairs through. A VMM may restore one clone at a time, so they go through after a while anyway.
	release context.CancelFunc
	holders sync.WaitGroup
}

// beginBatch returns once every restore is held or has ended, or the others have been waited for long enough.
func beginBatch(t *harness.T, template *rig.Snapshot, size int) *batch {
	// A source that answers them together keeps the restores abreast before their vCPUs start too.
	var controls adapter.Controls
	if gate := random.Gated(t, size, t.Patience(time.Second)).Path; t.Description.Has(adapter.InjectEntropy) {
		controls.EntropySource = gate
	} else if t.Description.Has(adapter.InjectGeneration) {
		controls.GenerationSource = gate
	}
	held, release := t.WithTimeout(t.Patience(5 * time.Second))
	b := &batch{t: t, seeds: make([][]byte, size), release: release}
	var waiting atomic.Int32
	waiting.Store(int32(size))
	for range size {
		b.clones = append(b.clones, template.Begin(inject.Controlled(controls)))
	}
	// This comes after the clones' own clean-ups, and so runs before them.
	t.Cleanup(b.letThrough)
	for i, clone := range b.clones {
		b.holders.Go(func() {
			var request *probe.Frame
			if clone.Guest.Proxied {
				request = proxy.TryTake(clone, t.Patience(10*time.Second))
			}
			waiting.Add(-1)
			if request != nil {
				b.seeds[i] = request.Message().Seed
				<-held.Done()
				proxy.Release(clone, *request)
			}
		})
	}
	for waiting.Load() > 0 && held.Err() == nil {
		rig.Sleep(t, 20*time.Millisecond)
	}
	return b
}

func (b *batch) letThrough() {
	b.release()
	b.holders.Wait()
}

// finish lets the restores end, and returns their failures.
func (b *batch) finish() (failures []string) {
	b.letThrough()
	for _, clone := range b.clones {
		if failure := clone.Restoring.Wait(); failure != nil {
			failures = append(failures, fmt.Sprintf("%s: %v", clone.Name, failure))
		}
	}
	return failures
}

// checkSucceeds checks that every restore works. If one alone does not either, that fails LIFE-5 instead.
func (b *batch) checkSucceeds(what string, template *rig.Snapshot) {
	t := b.t
	if failures := b.finish(); len(failures) > 0 {
		b.destroy()
		template.Clone()
		t.Must(t.FromAdapter().Check(what, false, "success", strings.Join(failures, "; ")))
	}
	for _, clone := range b.clones {
		t.Must(clone.CheckWorking(t.Risking(rig.Death), what+", "+clone.Name))
	}
}

func (b *batch) destroy() {
	for _, clone := range b.clones {
		clone.Destroy()
	}
}

// values returns the generation IDs and the seeds of a batch that has succeeded, and destroys it.
func (b *batch) values() (ids, seeds []string) {
	for i, clone := range b.clones {
		ids, seeds = append(ids, clone.Look().Generation.String()), append(seeds, string(b.seeds[i]))
	}
	b.destroy()
	return ids, seeds
}

func distinct(values []string) int { return len(slices.Compact(slices.Sorted(slices.Values(values)))) }

func restoresAtOnce(t *harness.T) {
	const size = 3
	guest := rig.Plain
	if t.Description.Has(adapter.Repair) {
		guest = rig.Proxied
	}
	template := rig.Template(t, guest)
	together := beginBatch(t, template, size)
	together.checkSucceeds(fmt.Sprint(size, " restores at once"), template)
	ids, seeds := together.values()

	// A value that repeats in restores which do not overlap either breaks another requirement.
	var aloneIDs, aloneSeeds []string
	restoreAlone := func() {
		for len(aloneIDs) < 2 {
			alone := beginBatch(t, template, 1)
			if failures := alone.finish(); len(failures) > 0 {
				t.For(rig.Liveness).FromAdapter().Concerning("a restore fails").Failf("restoring %s", failures[0])
			}
			id, seed := alone.values()
			aloneIDs, aloneSeeds = append(aloneIDs, id...), append(aloneSeeds, seed...)
		}
	}
	check := func(what, otherwise string, harm harness.Harm, values []string, alone *[]string) {
		if distinct(values) < size {
			restoreAlone()
			t.Must(harness.Equal(t.For(otherwise), "different "+what+" in two restores, one after the other", 2, distinct(*alone)))
		}
		harness.Equal(t.Risking(harm), "different "+what+" in the restores at once", size, distinct(values))
	}
	if t.Description.Has(adapter.GenerationID) {
		check("generation IDs", "GEN-1", harness.Critical("Clones that start together reseed their kernels from one ID, and so can share their random state."), ids, &aloneIDs)
	}
	if t.Description.Has(adapter.Entropy) {
		check("seeds", "ENT-1", harness.Critical("Clones that start together get one seed, and so can share their random state."), seeds, &aloneSeeds)
	}
}

func oneRestoreFails(t *harness.T) {
	template := rig.Template(t, rig.Proxied)
	others := beginBatch(t, template, 2)
	if t.Description.Has(adapter.InjectEntropy) {
		// This one is refused before it has a vCPU. Whether it is, is for ENT-3 to judge.
		refused, _ := template.Attempt(inject.Controlled(adapter.Controls{EntropySource: random.Giving(t, nil).Path}))
		refused.Destroy()
	}
	// This one ends with all that a clone has.
	ended := template.Begin(rig.RestoreRequest{})
	proxy.TryTake(ended, t.Patience(10*time.Second))
	ended.Destroy()
	ended.Restoring.EndsWithin(stepTimeout(t))
	overlapped := !slices.ContainsFunc(others.clones, func(clone *rig.VM) bool { return clone.Restoring.EndsWithin(0) })
	others.checkSucceeds("two restores beside others that fail", template)
	if !overlapped {
		t.Unprovenf("that a failure leaves a restore in progress alone: the target finished the others first")
	}
}
