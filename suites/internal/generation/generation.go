// Package generation has the cases for the VM generation ID and the VMClock.
package generation

import (
	"fmt"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/guestlog"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/internal/random"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Cases lists the group's cases.
var Cases = []harness.Case{
	{
		ID: "gen/fresh-id", Title: "Siblings, clones from another process and a clone of a clone each read a random ID of their own",
		Requirements: []string{"GEN-1"}, Needs: []adapter.Capability{adapter.GenerationID}, Run: freshID,
	},
	{
		ID: "gen/id-from-source", Title: "The guest reads all 128 bits that the ID source gave",
		Requirements: []string{"GEN-1"}, Needs: []adapter.Capability{adapter.GenerationID, adapter.InjectGeneration}, Run: idFromSource,
	},
	{
		ID: "gen/bad-source", Title: "An ID source that gives zero, the parent's ID or too little refuses the restore",
		Requirements: []string{"GEN-1"}, Needs: []adapter.Capability{adapter.GenerationID, adapter.InjectGeneration}, Run: badSource,
	},
	{
		ID: "gen/guest-learns", Title: "The guest's kernel reseeds exactly once for each restore",
		Requirements: []string{"GEN-2"}, Needs: []adapter.Capability{adapter.GenerationID}, Run: guestLearns,
	},
	{
		ID: "gen/kernel-random", Title: "Two clones do not go on with one kernel random state",
		Requirements: []string{"GEN-2"}, Optional: true, Run: kernelRandom,
	},
	{
		ID: "gen/in-place-first", Title: "The first reading after the boundary already has the new ID",
		Requirements: []string{"GEN-2"}, Needs: []adapter.Capability{adapter.GenerationID}, Run: inPlaceFirst,
	},
	{
		ID: "gen/same-after-pause", Title: "Pause and resume leave the ID alone",
		Requirements: []string{"GEN-3"}, Needs: []adapter.Capability{adapter.GenerationID}, Run: sameAfterPause,
	},
	{
		ID: "gen/same-in-source", Title: "A source that carries on keeps its ID, also once it has been cloned",
		Requirements: []string{"GEN-3"}, Needs: []adapter.Capability{adapter.GenerationID, adapter.SourceSurvives}, Run: sameInSource,
	},
	{
		ID: "gen/vmclock-changes", Title: "Each restore changes the VMClock's generation counter, disruption marker and sequence count",
		Requirements: []string{"GEN-4"}, Needs: []adapter.Capability{adapter.VMClock}, Run: vmclockChanges,
	},
	{
		ID: "gen/vmclock-first", Title: "The first reading after the boundary already has the whole new VMClock page",
		Requirements: []string{"GEN-4"}, Needs: []adapter.Capability{adapter.VMClock}, Run: vmclockFirst,
	},
	{
		ID: "gen/vmclock-stays", Title: "A pause and a snapshot leave the VMClock's generation counter alone",
		Requirements: []string{"GEN-4"}, Needs: []adapter.Capability{adapter.VMClock}, Run: vmclockStays,
	},
}

// quietPeriod is how long a notification that should not come is given to show.
const quietPeriod = 100 * time.Millisecond

var (
	lateID     = harness.Minor("A program that reads the ID or the VMClock at the very start of a clone takes itself for the parent.")
	falseAlarm = harness.Minor("The guest takes itself for a clone, and throws away its sessions or identity for nothing.")
)

func freshID(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	owners := map[protocol.Generation]string{{}: "nobody (it is zero)", template.Before.Generation: "the parent"}
	var ids []protocol.Generation
	check := func(clone *rig.VM) *rig.VM {
		id := clone.Look().Generation
		owner, taken := owners[id]
		t.Must(t.Check("the ID of "+clone.Name, !taken, "one of its own", strings.TrimSuffix(fmt.Sprintf("%s, the ID of %s", id, owner), ", the ID of ")))
		if reported := clone.Result.Generation; !reported.IsZero() && reported != id {
			// Recorded only as a failure, because a pass must not rest on the adapter's word.
			t.Must(harness.Equal(t.FromAdapter().Risking(harness.Major("The host takes the clone for another generation, and a repair that confirms it fails.")),
				"the ID that the target reports for "+clone.Name, id, reported))
		}
		owners[id], ids = clone.Name, append(ids, id)
		return clone
	}
	// A counter, or a generator with a fixed seed, repeats only in a second process. These clones are not
	// repaired, so that no agent can refuse one before it is looked at.
	for range 2 {
		random.RestartAdapter(t)
		check(template.Raw()).Destroy()
	}
	child := check(template.Clone())
	if rig.CapturesClones(t) {
		second := child.Snapshot(rig.Capture{Last: true})
		check(second.Raw()).Destroy()
		check(second.Raw()).Destroy()
	}
	for len(ids) < sampledIDs {
		check(template.Raw()).Destroy()
	}
	checkUnpredictable(t, ids)
}

func idFromSource(t *harness.T) {
	snapshot := rig.Template(t, rig.Plain)
	t.Weigh(harness.Major("The clone's ID is not the one that its source drew, and may be less random."))
	for _, label := range []string{"clone", "clone of a clone"} {
		want := protocol.Generation(random.Known(label, 16))
		source := random.Giving(t, want[:])
		clone := snapshot.Begin(inject.Controlled(adapter.Controls{GenerationSource: source.Path})).CheckRestored("a " + label)
		harness.Equal(t, "the ID that a "+label+" reads", want, clone.Look().Generation)
		harness.Equal(t.FromHost().Risking(harness.Note("The VMM draws IDs that it does not use.")), "draws for a "+label, 1, source.Draws())
		if label != "clone" || !rig.CapturesClones(t) {
			return
		}
		snapshot = clone.Snapshot(rig.Capture{Last: true})
	}
}

func badSource(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	second := template.Source(rig.RestoreRequest{}).Snapshot(rig.Capture{Last: true})
	baseline := template.Baseline()
	t.Weigh(harness.Minor("If the host's generator fails, a clone runs with an ID that may not be its own."))
	for _, bad := range []struct {
		what     string
		snapshot *rig.Snapshot
		gives    []byte
	}{
		{"zero", template, make([]byte, 16)},
		{"the parent's ID", template, template.Before.Generation[:]},
		{"the ID of a later parent", second, second.Before.Generation[:]},
		{"15 bytes", template, random.Known("short", 15)},
		{"nothing", template, nil},
	} {
		request := inject.Controlled(adapter.Controls{GenerationSource: random.Giving(t, bad.gives).Path})
		bad.snapshot.CheckRefused(baseline, "a source that gives "+bad.what, request, adapter.CauseGenerationSource)
	}
}

// awaitNewID returns a clone's ID once it has one. An ID that never changes fails GEN-1, and a late one is the
// caller's to judge.
func awaitNewID(what string, clone *rig.VM, before rig.Before) (id protocol.Generation) {
	t := clone.T
	changed := rig.Eventually(t, t.Patience(time.Second), func() bool {
		id = clone.Look().Generation
		return id != before.Generation
	})
	t.Must(t.For("GEN-1").Check(what+": the ID has changed", changed, "not "+before.Generation.String(), id))
	return id
}

func guestLearns(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	check := func(what string, clone *rig.VM, before rig.Before) {
		first := clone.Look().Generation
		id := awaitNewID(what, clone, before)
		if t.Description.GenerationDevice != "acpi" {
			harness.Equal(t.Risking(lateID), what+": the ID at the guest's first look", id, first)
			return
		}
		t.Must(harness.Equal(t.Risking(sharedState), what+": the kernel's driver is bound to the device", true, rig.Ask(clone, probe.DriverBound, rig.None)))
		rig.Eventually(t, t.Patience(time.Second), func() bool { return clone.Look().ForkReseeds > before.ForkReseeds })
		rig.Sleep(t, t.Patience(quietPeriod))
		reseeds, harm := clone.Look().ForkReseeds-before.ForkReseeds, sharedState
		if reseeds > 1 {
			harm = falseAlarm
		}
		t.Must(harness.Equal(t.Risking(harm), what+": reseeds for a fork in the kernel's log", 1, reseeds))
	}
	if t.Description.GenerationDevice != "acpi" {
		t.Notef("The device is not the ACPI one, so the kernel does not watch it: the guest learns by reading it.")
	}
	check("without repair", template.Raw(), template.Before)
	clone := template.Clone()
	check("a clone", clone, template.Before)
	if rig.CapturesClones(t) {
		second := clone.Snapshot(rig.Capture{Last: true})
		check("a clone of a clone", second.Raw(), second.Before)
	}
}

func inPlaceFirst(t *harness.T) {
	clone, before := cloneCounting(rig.Template(t, rig.Plain), probe.CountGeneration)
	awaitNewID("the clone", clone, before)
	records := stopCounting(clone)
	checkAllShow(t, "another ID", records, probe.GenerationDigest(clone.Look().Generation))
}

// cloneCounting returns an unrepaired clone of a guest that was writing a console counter at the boundary.
func cloneCounting(template *rig.Snapshot, counter probe.Op[int, probe.None]) (*rig.VM, rig.Before) {
	source := template.Source(rig.RestoreRequest{})
	before := source.Before()
	guestlog.StartCounter(source, counter, before)
	return source.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &before}).Raw(), before
}

// stopCounting returns the records that the clone read and wrote after the boundary.
func stopCounting(clone *rig.VM) []guestlog.CounterRecord {
	t := clone.T
	const enough = 8
	if !rig.Eventually(t, t.Patience(5*time.Second), func() bool { return strings.Count(clone.Console(), "}") >= enough }) {
		clone.Silentf("%s does not go on writing to its console", clone.Name)
	}
	rig.Ask(clone, probe.StopConsoleCounter, rig.None)
	// One record may have been read before the boundary and be written, in part or whole, after it.
	_, afterFirst, _ := strings.Cut(clone.Console(), "}")
	records, _ := guestlog.ParseCounter(afterFirst)
	t.Must(t.For("LIFE-4").Check("whole records on the console after the boundary", len(records) > 0, "some", len(records)))
	return records
}

func checkAllShow(t *harness.T, other string, records []guestlog.CounterRecord, digest uint32) {
	stale := 0
	for _, record := range records {
		if record.Digest != digest {
			stale++
		}
	}
	harness.Equal(t.Risking(lateID).Concerning("readings with "+other), fmt.Sprintf("readings with %s, of %d after the boundary", other, len(records)), 0, stale)
}

func checkUnchanged(what string, vm *rig.VM, before probe.View) {
	rig.Sleep(vm.T, vm.T.Patience(quietPeriod))
	after := vm.Look()
	harness.Equal(vm.T, what+": the ID", before.Generation, after.Generation)
	harness.Equal(vm.T, what+": reseeds for a fork", before.ForkReseeds, after.ForkReseeds)
}

func sameAfterPause(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	vm := template.Clone()
	if t.Description.GenerationDevice == "acpi" {
		// Without a repair, the restore's own reseed may still be on its way.
		rig.Eventually(t, t.Patience(time.Second), func() bool { return vm.Look().ForkReseeds > template.Before.ForkReseeds })
	}
	before := vm.Look()
	for round := range 2 {
		vm.Pause()
		vm.Resume()
		checkUnchanged(fmt.Sprintf("after pause %d", round+1), vm, before)
	}
}

func sameInSource(t *harness.T) {
	source := rig.Boot(t, rig.Guest{VPs: 1})
	snapshot := source.Snapshot(rig.Capture{})
	checkUnchanged("after a snapshot", source, snapshot.Before.View)
	snapshot.Clone()
	checkUnchanged("after a restore of it", source, snapshot.Before.View)
}
