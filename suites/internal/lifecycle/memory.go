package lifecycle

import (
	"encoding/binary"
	"fmt"
	"os"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/clocks"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
	"github.com/clonecheck/clonecheck/suites/internal/vps"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// digestTree digests the names and contents of a snapshot's files.
func digestTree(t *harness.T, root string) string {
	hash := xxhash.New()
	resources.WalkPages(t, root, func(path string, offset int64, page []byte) {
		_, _ = hash.Write(binary.LittleEndian.AppendUint64([]byte(path), uint64(offset)))
		_, _ = hash.Write(page)
	})
	return fmt.Sprintf("%016x", hash.Sum64())
}

// clonesPrivate is LIFE-3. Memory that is lost in the first restore fails LIFE-5, not LIFE-3.
const clonesPrivate = rig.SecondGeneration

var snapshotWritten = harness.Critical("A clone writes into its snapshot, and so into the memory of its siblings.")

func checkMemory(checker harness.Checker, what string, vm *rig.VM, want probe.Stamps) {
	vm.T.Must(harness.Equal(checker.Risking(harness.Critical("The guest's memory is lost, or is shared with another VM.")), what+": pages that differ", 0, rig.Ask(vm, probe.CheckMemory, want)))
}

// secondGeneration says whether the case can go on to a snapshot of a clone, which LIFE-3 promises.
func secondGeneration(t *harness.T) bool {
	can := t.Description.Has(adapter.CapturesClones)
	if !can {
		t.Unprovenf("that memory survives a snapshot of a clone: the target cannot capture one")
	}
	return can
}

func privateMemory(t *harness.T) {
	const ofParent, ofFirst, ofSecond, ofLaterParent = 1, 2, 3, 4
	const written = 256
	t.About(clonesPrivate)
	// A snapshot of this case's own: a target that shares memory would corrupt a template.
	parent := rig.Boot(t, rig.Guest{VPs: 1})
	filled := rig.Ask(parent, probe.FillMemory, probe.Fill{Key: ofParent})
	t.Notef("The pattern fills %d MiB of the guest.", filled.Pages>>8)
	survives := t.Description.Has(adapter.SourceSurvives)
	snapshot := parent.Snapshot(rig.Capture{Last: !survives})
	files := digestTree(t, snapshot.Path)

	// This is the fault that an adapter is most likely to shield the other cases from.
	bare := inject.Controlled(adapter.Controls{Unshielded: len(t.Description.Shields) > 0})
	first := snapshot.Restore(bare)
	checkMemory(t.For(rig.Liveness), "a clone", first, probe.Stamps{Rest: ofParent})
	// Twice what the second clone writes, so that a page which reaches that one is not overwritten there.
	rig.Ask(first, probe.FillMemory, probe.Fill{Key: ofFirst, Pages: 2 * written})
	t.Must(harness.Equal(t.FromHost().Risking(snapshotWritten), "the snapshot's files after a clone's write", files, digestTree(t, snapshot.Path)))
	// The second clone reads none of the pattern, so its snapshot must keep pages that it never touched.
	second := snapshot.Restore(bare)
	rig.Ask(second, probe.FillMemory, probe.Fill{Key: ofSecond, Pages: written})
	if survives {
		checkMemory(t.Checker, "the parent after its clones' writes", parent, probe.Stamps{Rest: ofParent})
		rig.Ask(parent, probe.FillMemory, probe.Fill{Key: ofLaterParent, Pages: 4 * written})
	}
	checkMemory(t.Checker, "the first clone after the others' writes", first, probe.Stamps{Pages: 2 * written, Head: ofFirst, Rest: ofParent})
	first.Destroy()
	parent.Destroy()

	if !secondGeneration(t) {
		return
	}
	ofClone := second.Snapshot(rig.Capture{Last: true})
	harness.Equal(t.FromHost().Risking(snapshotWritten), "the snapshot's files after a snapshot of its clone", files, digestTree(t, snapshot.Path))
	// The second snapshot must stand alone.
	t.Try(os.RemoveAll(snapshot.Path))
	const what = "a clone of the second clone"
	checkMemory(t.Checker, what, ofClone.Begin(rig.RestoreRequest{}).CheckRestored(what), probe.Stamps{Pages: written, Head: ofSecond, Rest: ofParent})
}

func highMemory(t *harness.T) {
	const memoryMiB, pages = 4096, 512
	resources.NeedRoom(t, 2, memoryMiB)
	vm := rig.Boot(t, rig.Guest{VPs: 1, MemoryMiB: memoryMiB})
	if filled := rig.Ask(vm, probe.FillMemory, probe.Fill{Key: 1, Pages: pages}); filled.Highest < 1<<32 {
		t.Brokenf("the guest put no page of the pattern above 4 GiB; its highest is at %#x", filled.Highest)
	}
	vm = vm.Snapshot(rig.Capture{Last: true}).Clone()
	checkMemory(t.For(rig.Liveness), "a clone", vm, probe.Stamps{Rest: 1})

	if t.About(clonesPrivate); !secondGeneration(t) {
		return
	}
	rig.Ask(vm, probe.FillMemory, probe.Fill{Key: 2, Pages: pages / 2})
	const what = "a clone of a clone"
	vm = vm.Snapshot(rig.Capture{Last: true}).Begin(rig.RestoreRequest{}).CheckRestored(what)
	checkMemory(t.Checker, what, vm, probe.Stamps{Pages: pages / 2, Head: 2, Rest: 1})
}

// cloneOfClone checks each thing in the first generation too, for its own requirement.
func cloneOfClone(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	checkTooFewRefused := func(checker harness.Checker, what string, snapshot *rig.Snapshot, count int) {
		clone, failure := snapshot.Attempt(rig.RestoreRequest{VPs: &count})
		checker = checker.FromAdapter().Risking(harness.Minor("A restore with too few VPs is not refused, so the clone does not have the number that was asked for."))
		t.Must(checker.Check(what+": a target below its online VPs", failure != nil, "an error", rig.Describe(failure)))
		clone.Destroy()
	}
	checkTooFewRefused(t.For("VP-2"), "a snapshot", template, rig.Plain.Online-1)
	plain := template.Clone()
	t.Must(harness.Equal(t.For("VP-1"), "a clone without a target: VPs online", rig.Plain.Online, len(plain.Look().Online)))
	t.Must(clocks.CheckWallClock(plain, t.For("CLK-6"), "a clone", plain.Restoring.Started))
	plain.Destroy()

	child, count := vps.RestoreGrown(template, rig.RestoreRequest{})
	rig.Ask(child, probe.SetWall, time.Unix(1e9, 0))
	second := child.Snapshot(rig.Capture{Last: true})
	checkTooFewRefused(t.Checker, "a snapshot of a clone", second, rig.Plain.Online)
	const what = "a clone of a clone"
	clone := second.Begin(rig.RestoreRequest{}).CheckRestored(what)
	clocks.CheckWallClock(clone, t.Risking(harness.Major("The guest's wall clock is wrong.")), what, clone.Restoring.Started)
	t.Weigh(harness.Major("The guest has other VPs than its source."))
	vps.CheckOnline(clone, what, count)
}
