package memory

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// diffAfterFailure fails a diff once the VMM has taken its dirty log, which KVM clears as it hands it over. The next
// diff must have those pages.
func diffAfterFailure(t *harness.T) {
	storage := inject.StartStorage(t)
	c := startChain(rig.Boot(t, rig.Guest{VPs: 1}))
	key := uint64(2)
	c.stamp(key, chainPages)
	path := inject.Destination(t)
	control := storage.Do(c.VM, filepath.Dir(path), nil, func() error {
		c.latest = c.Snapshot(rig.Capture{Unprepared: true, Parent: c.latest, Path: path})
		return nil
	})
	faults := lateFaults(control.Steps)
	if len(faults) == 0 {
		t.Unsupportedf(reports.LacksControl, "the observer sees the VMM write no file")
	}
	for _, fault := range faults {
		key++
		c.stamp(key, chainPages)
		c.Disconnect()
		path := inject.Destination(t)
		failed := storage.Do(c.VM, filepath.Dir(path), fault, func() error {
			return t.Target.Snapshot(t.Context(), adapter.SnapshotRequest{
				Request: c.Request(0), Path: path, SkipPrepare: true, Machine: adapter.Machine{Parent: c.latest.Path},
			})
		})
		if !failed.Reached() || failed.Succeeded {
			// That capture is now the VMM's latest, and the case has no clone of it to go on from.
			t.Unprovenf("a diff after %v: the capture did not fail", fault)
			return
		}
		t.Must(c.CheckWorking(t.For("LIFE-2").Risking(inject.SourceLost), fault.String()))
		c.extend()
		c.check(t.Checker, fmt.Sprintf("a clone of the diff that follows %v", fault), stamps(probe.Stamps{Rest: key})).Destroy()
	}
}

// lateFaults stops the largest write of a capture after a quarter of the pattern, and then fails that file's flush.
func lateFaults(steps []observer.Step) (faults []*observer.FileFault) {
	writes := slices.DeleteFunc(slices.Clone(steps), func(step observer.Step) bool { return step.Action != observer.Write })
	if len(writes) == 0 {
		return nil
	}
	memory := slices.MaxFunc(writes, func(a, b observer.Step) int { return cmp.Compare(a.Bytes, b.Bytes) })
	memory.Bytes = min(memory.Bytes/2, chainPages*4096/4)
	faults = append(faults, &observer.FileFault{Step: memory})
	if at := slices.IndexFunc(steps, func(step observer.Step) bool { return step.Action == observer.Sync && step.File == memory.File }); at >= 0 {
		faults = append(faults, &observer.FileFault{Step: steps[at]})
	}
	return faults
}
