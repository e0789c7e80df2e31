// Package entropy has the cases for the seed that a clone gets.
package entropy

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/internal/proxy"
	"github.com/clonecheck/clonecheck/suites/internal/random"
	"github.com/clonecheck/clonecheck/suites/rig"
)

var (
	seeds    = []adapter.Capability{adapter.Repair, adapter.Entropy}
	injected = []adapter.Capability{adapter.Repair, adapter.Entropy, adapter.InjectEntropy}
	refusing = []adapter.Capability{adapter.Repair, adapter.Entropy, adapter.InjectEntropy, adapter.RepairFailures}
)

// Cases lists the group's cases.
var Cases = []harness.Case{
	{
		ID: "ent/seed-reaches-kernel", Title: "Exactly the bytes drawn reach the kernel, once, and a rekey follows",
		Requirements: []string{"ENT-1"}, Needs: injected, Run: seedReachesKernel,
	},
	{
		ID: "ent/fresh-seed", Title: "Left to its own generator, the host never sends a seed twice",
		Requirements: []string{"ENT-1"}, Needs: seeds, Run: freshSeed,
	},
	{
		ID: "ent/undeclared-required", Title: "A guest that cannot consume entropy is refused where it is required",
		Requirements: []string{"ENT-2"}, Needs: refusing, Run: undeclaredRequired,
	},
	{
		ID: "ent/undeclared-optional", Title: "Where entropy is optional, only a guest that declared it gets any",
		Requirements: []string{"ENT-2"}, Needs: injected, Run: undeclaredOptional,
	},
	{
		ID: "ent/source-fails", Title: "A source that fails, falls short or blocks refuses the restore",
		Requirements: []string{"ENT-3"}, Needs: refusing, Run: sourceFails,
	},
	{
		ID: "ent/seed-independent", Title: "Neither the seed nor the ID is made from the other",
		Requirements: []string{"ENT-4"}, Needs: append([]adapter.Capability{adapter.InjectGeneration}, injected...), Run: seedIndependent,
	},
	{
		ID: "ent/seed-secret", Title: "The seed is in no log, transcript, result or snapshot metadata",
		Requirements: []string{"ENT-4"}, Needs: seeds, Run: seedSecret,
	},
	{
		ID: "ent/cached-generator", Title: "A cached generator repeats, and one that takes its hook's seed does so at once",
		Requirements: []string{"ENT-5"}, Needs: []adapter.Capability{adapter.Repair}, Run: cachedGenerator,
	},
}

// The harms of the checks that do not have their requirement's.
var (
	weakSeed   = harness.Major("A clone's seed is short or not from the host's generator, so it may be guessed.")
	fedAgain   = harness.Minor("The kernel gets its seed, and is credited with more besides, which may not be random.")
	unusedDraw = harness.Note("The host draws from its generator more or less often than it needs to.")
	unasked    = harness.Minor("A guest that cannot consume a seed is sent one, and may fail on it.")
)

// traced is a clone with what its guest received and did before it acknowledged.
type traced struct {
	*rig.VM
	sent   []byte
	events []probe.Event
}

func restoreTraced(snapshot *rig.Snapshot, request rig.RestoreRequest) traced {
	clone, order := proxy.Begin(snapshot, request)
	ack := proxy.Repair(clone, order)
	events := rig.Ask(clone, probe.TakeTrace, rig.None)
	proxy.Release(clone, ack)
	clone.AwaitReady()
	return traced{clone, order.Message().Seed, events}
}

// feeding describes what was done to the kernel's generator, in order.
func feeding(events []probe.Event) (calls []string) {
	for _, event := range events {
		switch {
		case event.Action != probe.AddEntropy && event.Action != probe.Rekey:
		case event.Error != "":
			calls = append(calls, fmt.Sprintf("%s failed: %s", event.Action, event.Error))
		case event.Action == probe.AddEntropy:
			calls = append(calls, "add "+digest(event.Seed))
		default:
			calls = append(calls, "rekey")
		}
	}
	return calls
}

// checkFed is a check of ENT-1, whichever case makes it.
func (c traced) checkFed(seed []byte) {
	t := c.T.For("ENT-1")
	declared := c.T.Description.SeedBytes
	length := weakSeed
	if len(seed) >= protocol.MinSeedBytes {
		length = harness.Note("The seed is long enough, but not as long as the VMM declares.")
	}
	t.Risking(length).Check(c.Name+": the seed's length", len(seed) >= protocol.MinSeedBytes && len(seed) == declared,
		fmt.Sprintf("the declared %d, and at least %d", declared, protocol.MinSeedBytes), len(seed))
	add, calls, before := "add "+digest(seed), feeding(c.events), t
	if at := slices.Index(calls, add); at >= 0 && slices.Contains(calls[at:], "rekey") {
		before = t.Risking(fedAgain)
	}
	harness.Equal(before, c.Name+": what the kernel got before the acknowledgement", fmt.Sprint([]string{add, "rekey"}), fmt.Sprint(calls))
	harness.None(t.Risking(fedAgain), c.Name+": what the kernel got after it", feeding(rig.Ask(c.VM, probe.TakeTrace, rig.None)))
}

func knownSeed(t *harness.T, label string) ([]byte, *random.Source) {
	plenty := random.Known(label, 4096)
	return plenty[:min(max(t.Description.SeedBytes, 0), len(plenty))], random.Giving(t, plenty)
}

func seedReachesKernel(t *harness.T) {
	check := func(label string, snapshot *rig.Snapshot) *rig.VM {
		seed, source := knownSeed(t, label)
		clone := restoreTraced(snapshot, inject.Controlled(adapter.Controls{EntropySource: source.Path}))
		harness.Equal(t.FromHost().Risking(unusedDraw), clone.Name+": draws", 1, source.Draws())
		clone.checkFed(seed)
		return clone.VM
	}
	template := rig.Template(t, rig.Proxied)
	check("a clone", template)
	if sibling := check("its sibling", template); rig.CapturesClones(t) {
		check("a clone of a clone", sibling.Snapshot(rig.Capture{Last: true}))
	}
}

func freshSeed(t *harness.T) {
	template := rig.Template(t, rig.Proxied)
	var earlier [][]byte
	// A generator with a fixed seed shows only in a second process.
	for range 2 {
		random.RestartAdapter(t)
		for range 2 {
			clone := restoreTraced(template, rig.RestoreRequest{})
			clone.checkFed(clone.sent)
			repeated := slices.ContainsFunc(earlier, func(other []byte) bool { return sharesRun(other, clone.sent) })
			t.Check(clone.Name+": the seed repeats no part of itself or of an earlier one", !repeated && !repeatsItself(clone.sent), "fresh bytes", digest(clone.sent))
			earlier = append(earlier, clone.sent)
			clone.Destroy()
		}
	}
	t.Notef("Differing seeds prove nothing alone: ent/seed-reaches-kernel shows where they come from.")
}

// run is a number of equal bytes that chance does not give.
const run = 8

func sharesRun(a, b []byte) bool {
	for i := 0; i+run <= len(a); i++ {
		if bytes.Contains(b, a[i:i+run]) {
			return true
		}
	}
	return false
}

func repeatsItself(seed []byte) bool {
	for i := 0; i+run <= len(seed); i++ {
		if bytes.Contains(seed[i+1:], seed[i:i+run]) {
			return true
		}
	}
	return false
}

func undeclaredRequired(t *harness.T) {
	baseline := rig.Template(t, rig.Proxied).Baseline()
	_, source := knownSeed(t, "unwanted")
	rig.Template(t, rig.Limited).CheckRefused(baseline, "entropy required", inject.Controlled(adapter.Controls{EntropySource: source.Path}), adapter.CauseCapability)
	harness.Equal(t.FromHost().Risking(unusedDraw), "draws", 0, source.Draws())
}

func undeclaredOptional(t *harness.T) {
	seed, source := knownSeed(t, "optional")
	request := inject.Controlled(adapter.Controls{EntropySource: source.Path})
	request.EntropyOptional = true

	limited := rig.Template(t, rig.Limited).Begin(request)
	// A host that refuses this guest sends no request, and that is no silence of the guest's.
	order := proxy.TryTake(limited, t.Patience(10*time.Second))
	if order == nil {
		if limited.Restoring.EndsWithin(t.Patience(time.Second)) {
			failure := limited.Restoring.Wait()
			refusal := t.FromAdapter().Risking(harness.Minor("A guest that cannot consume a seed is refused, although none is required."))
			t.Must(refusal.Check("undeclared: the restore goes on", failure == nil || !failure.Refused, "no refusal", rig.Describe(failure)))
		}
		limited.Silentf("%s: no repair request passed the handshake proxy", limited.Name)
	}
	rig.Ask(limited, probe.TakeTrace, rig.None)
	harness.Equal(t.FromHost().Risking(unusedDraw), "undeclared: draws", 0, source.Draws())
	t.Must(harness.Equal(t.Risking(unasked), "undeclared: seed bytes that reached the guest", 0, len(order.Message().Seed)))
	proxy.Release(limited, *order)
	limited.AwaitReady()
	harness.None(t.Risking(unasked), "undeclared: what the kernel got", feeding(rig.Ask(limited, probe.TakeTrace, rig.None)))
	harness.Equal(t.FromAdapter(), "undeclared: the result says that entropy was left out", true, limited.Result.EntropyLeftOut)
	harness.Equal(t.FromHost().Risking(unusedDraw), "undeclared: draws by the end", 0, source.Draws())
	limited.CheckWorking(t.For(rig.Liveness), "undeclared")

	declared := restoreTraced(rig.Template(t, rig.Proxied), request)
	declared.checkFed(seed)
	harness.Equal(t.FromAdapter().Risking(harness.Minor("The host is told wrongly whether a clone was reseeded.")), "declared: the result says that entropy was left out", len(declared.sent) == 0, declared.Result.EntropyLeftOut)
}

func sourceFails(t *harness.T) {
	template := rig.Template(t, rig.Proxied)
	baseline := template.Baseline()
	for _, optional := range []bool{false, true} {
		for _, length := range []int{0, protocol.MinSeedBytes - 1, t.Description.SeedBytes - 1} {
			request := inject.Controlled(adapter.Controls{EntropySource: random.Giving(t, random.Known("short", max(length, 0))).Path})
			request.EntropyOptional = optional
			template.CheckRefused(baseline, fmt.Sprintf("a source of %d bytes, optional: %t", length, optional), request, adapter.CauseEntropySource)
		}
	}
	const what = "a source that blocks"
	deadline := t.Patience(500 * time.Millisecond)
	request := inject.Controlled(adapter.Controls{EntropySource: random.Blocking(t).Path})
	request.TimeoutMS = deadline.Milliseconds()
	clone := template.Begin(request)
	restore := clone.Restoring
	restore.CheckEnds(what+": the overrun", rig.Overrun, restore.Started.Add(deadline))
	failure := restore.Wait()
	clone.CheckFailed(what, failure, adapter.CauseEntropySource, adapter.CauseDeadline)
	clone.CheckNoVPRan(what, failure)
	baseline.CheckNothingLeft(what, clone)
}

func seedIndependent(t *harness.T) {
	template := rig.Template(t, rig.Proxied)
	id := protocol.Generation(random.Known("id", 16))
	seed, entropy := knownSeed(t, "independent")
	ids := random.Giving(t, id[:])
	restore := func(controls adapter.Controls) ([]byte, protocol.Generation) {
		clone, order := proxy.Begin(template, inject.Controlled(controls))
		defer clone.Destroy()
		return order.Message().Seed, clone.Look().Generation
	}
	// A seed or an ID that repeats whatever the other is shows no dependence, so those faults are ruled out first.
	ownSeed, ownID := restore(adapter.Controls{})
	firstSeed, gotID := restore(adapter.Controls{GenerationSource: ids.Path})
	secondSeed, _ := restore(adapter.Controls{GenerationSource: ids.Path})
	gotSeed, firstID := restore(adapter.Controls{EntropySource: entropy.Path})
	_, secondID := restore(adapter.Controls{EntropySource: entropy.Path})
	t.Must(t.For("ENT-1").Check("two seeds under two IDs", !sharesRun(ownSeed, firstSeed), "nothing in common", digest(ownSeed)+" and "+digest(firstSeed)))
	t.Must(t.For("GEN-1").Check("two IDs under two seeds", ownID != firstID, "different", fmt.Sprint(ownID, " and ", firstID)))

	independent := t.Check("two seeds under one ID", !sharesRun(firstSeed, secondSeed), "nothing in common", digest(firstSeed)+" and "+digest(secondSeed))
	independent = t.Check("two IDs under one seed", firstID != secondID, "different", fmt.Sprint(firstID, " and ", secondID)) && independent
	t.Must(harness.Equal(t, "with neither known, the seed holds part of the ID", false, sharesRun(ownID[:], ownSeed)) && independent)

	// Each comes from its own source alone. Only a value that the other source then changes shows a dependence.
	t.Must(harness.Equal(t.For("ENT-1").Risking(weakSeed), "with its source known, the seed", digest(seed), digest(gotSeed)))
	guessable := harness.Major("A clone's ID is not from the host's generator, so it may be guessed or repeat.")
	t.Must(harness.Equal(t.For("GEN-1").Risking(guessable), "with its source known, the ID", id, gotID))
	gotSeed, gotID = restore(adapter.Controls{GenerationSource: ids.Path, EntropySource: entropy.Path})
	harness.Equal(t, "with both sources known, the seed", digest(seed), digest(gotSeed))
	harness.Equal(t, "with both sources known, the ID", id, gotID)
}

func cachedGenerator(t *harness.T) {
	template := rig.Template(t, rig.Proxied)
	var first [2]probe.Observation
	left := [][]byte{template.Before.WorkloadSeed}
	for i := range first {
		clone := proxy.Restore(template, rig.RestoreRequest{})
		first[i] = proxy.FirstRun(clone, template.Before)
		seed := rig.Ask(clone, probe.ReadSeed, rig.None)
		isNew := len(seed) > 0 && !slices.ContainsFunc(left, func(other []byte) bool { return bytes.Equal(other, seed) })
		t.Check(clone.Name+": the seed that the hook left", isNew, "neither the parent's nor a sibling's", digest(seed))
		left = append(left, seed)
		want := rand.NewChaCha8(sha256.Sum256(slices.Concat(seed, []byte(probe.WorkloadSalt)))).Uint64()
		harness.Equal(t, clone.Name+": the workload's first draw is the first from that seed", want, first[i].Repaired)
	}
	harness.Equal(t.Risking(harness.Major("The workload's state changed before its repair, so it ran early or lost memory.")),
		"a generator without repair gives the same first draw in both clones", first[0].Cached, first[1].Cached)
	t.For("ENT-1").Check("the first draws from the two kernels", first[0].Kernel != first[1].Kernel, "different", first[0].Kernel+" and "+first[1].Kernel)
}
