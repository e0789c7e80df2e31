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
	"github.com/clonecheck/clonecheck/suites/rig"
)

// digestTree digests the names and contents of a snapshot's files.
func digestTree(t *harness.T, root string) string {
	hash := xxhash.New()
	rig.WalkPages(t, root, func(path string, offset int64, page []byte) {
		_, _ = hash.Write(binary.LittleEndian.AppendUint64([]byte(path), uint64(offset)))
		_, _ = hash.Write(page)
	})
	return fmt.Sprintf("%016x", hash.Sum64())
}

func checkMemory(what string, vm *rig.VM, key uint64) {
	wrong, err := rig.TryAsk(vm, probe.CheckMemory, probe.Stamps{Rest: key})
	vm.T.Must(vm.T.Check(what+": pages that differ", err == nil && wrong == 0, 0, rig.CountOrError(wrong, err)))
}

func privateMemory(t *harness.T) {
	const ofParent, ofWriter, ofLaterParent = 1, 2, 3
	// A snapshot of this case's own: a target that shares memory would spoil a template.
	parent := rig.Boot(t, rig.Guest{VPs: 1})
	rig.Ask(parent, probe.FillMemory, probe.Fill{Key: ofParent, Pages: 256})
	survives := t.Description.Has(adapter.SourceSurvives)
	snapshot := parent.Snapshot(rig.Capture{Last: !survives})
	files := digestTree(t, snapshot.Path)

	writer := snapshot.Clone()
	checkMemory("a clone", writer, ofParent)
	rig.Ask(writer, probe.FillMemory, probe.Fill{Key: ofWriter, Pages: 256})
	t.Must(harness.Equal(t, "the snapshot's files after a clone's write", files, digestTree(t, snapshot.Path)))
	sibling := snapshot.Clone()
	if survives {
		checkMemory("the parent after a clone's write", parent, ofParent)
		rig.Ask(parent, probe.FillMemory, probe.Fill{Key: ofLaterParent, Pages: 256})
	}
	checkMemory("a sibling after the others' writes", sibling, ofParent)
	rig.Ask(sibling, probe.FillMemory, probe.Fill{Key: ofLaterParent, Pages: 256})
	checkMemory("the first clone after the others' writes", writer, ofWriter)

	second := writer.Snapshot(rig.Capture{Last: true})
	harness.Equal(t, "the snapshot's files after a snapshot of its clone", files, digestTree(t, snapshot.Path))
	// The second snapshot must stand alone.
	sibling.Destroy()
	t.Try(os.RemoveAll(snapshot.Path))
	checkMemory("a clone of the clone", second.CheckRestores("a clone of the clone", rig.RestoreRequest{}), ofWriter)
}

func highMemory(t *harness.T) {
	const memoryMiB = 4096
	rig.NeedRoom(t, 2, memoryMiB)
	vm := rig.Boot(t, rig.Guest{VPs: 1, MemoryMiB: memoryMiB})
	for key, what := range []string{"a clone", "a clone of a clone"} {
		if highest := rig.Ask(vm, probe.FillMemory, probe.Fill{Key: uint64(key + 1), Pages: 256}).Highest; highest < 1<<32 {
			t.Brokenf("the guest put no page of the pattern above 4 GiB; its highest is at %#x", highest)
		}
		vm = vm.Snapshot(rig.Capture{Last: true}).CheckRestores(what, rig.RestoreRequest{})
		checkMemory(what, vm, uint64(key+1))
	}
}

func cloneOfClone(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	baseline := template.Baseline()
	child := template.Restore(rig.RestoreRequest{VPs: new(rig.Plain.VPs)})
	rig.Ask(child, probe.SetWall, time.Unix(1e9, 0))
	second := child.Snapshot(rig.Capture{Last: true})
	second.CheckRefused(baseline, "the first snapshot's number of VPs", rig.RestoreRequest{VPs: new(rig.Plain.Online)}, adapter.CauseVPTarget)
	clone := second.CheckRestores("no target", rig.RestoreRequest{})
	clone.CheckVPs("no target", rig.Plain.VPs)
	clone.CheckWallClock("no target")
}
