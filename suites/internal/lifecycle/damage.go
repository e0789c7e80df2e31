package lifecycle

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/internal/sparse"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// damaged is a copy of a snapshot, for a case to damage and put right.
type damaged struct {
	*rig.Snapshot
	baseline *rig.ResourceUsage
	original string
	// watcher is set if the observer counts the vCPUs that run.
	watcher *rig.Watcher
	// files has the size of each file that is not empty, by its path within the snapshot.
	files map[string]int64
}

func copyToDamage(t *harness.T) *damaged {
	template, _ := pairTemplate(t)
	d := &damaged{files: map[string]int64{}}
	d.Snapshot = template.Source(rig.RestoreRequest{}).Snapshot(rig.Capture{Last: true, RunMarks: true})
	d.original = replaceByCopy(d.Snapshot)
	if t.WouldObserve(adapter.CountRuns) {
		d.watcher, _ = d.TryObserve(observer.Host{})
	}
	d.baseline = template.Baseline()
	resources.WalkFiles(t, d.Path, func(path string, size int64) {
		if size > 0 && filepath.Base(path) != adapter.OwnFile {
			d.files[strings.TrimPrefix(path, d.Path+"/")] = size
		}
	})
	if len(d.files) == 0 {
		t.Unsupportedf(reports.LacksControl, "the target keeps nothing of a snapshot in its folder")
	}
	return d
}

// checkRefused leaves the repair out, so that a VMM which runs a broken guest does not then wait for its agent.
func (d *damaged) checkRefused(what string) {
	if d.watcher != nil {
		o := d.watcher.Restore(d.Snapshot, observer.Faults{})
		// The damage is the same whatever a VMM calls it.
		o.CheckRefused(what)
		if o.VM.Destroy(); !o.AdapterExited {
			d.baseline.CheckNothingLeft(what, o.VM)
		}
		return
	}
	// A VMM may learn of the damage only from its hypervisor, or have no finer causes than its own failure.
	d.CheckRefused(d.baseline, what, rig.RestoreRequest{SkipRepair: true}, adapter.CauseSnapshot, adapter.CauseBackendState, adapter.CauseBackend)
}

// checkUndamaged shows that it was the damage that was refused, and that the refusals have done no harm.
func (d *damaged) checkUndamaged() {
	rig.During(d.T, rig.NothingLeft, func() { d.Begin(rig.RestoreRequest{}).CheckRestored("the copy, once it is mended") })
}

func damagedSnapshot(t *harness.T) {
	d := copyToDamage(t)
	for _, name := range slices.Sorted(maps.Keys(d.files)) {
		path := filepath.Join(d.Path, name)
		// A smaller cut could take only what no VMM needs, such as a final newline.
		t.Try(os.Truncate(path, d.files[name]/2))
		d.checkRefused(fmt.Sprintf("%q cut to half", name))
		t.Try(os.Remove(path))
		if t.Description.HarnessTeardown && !t.Description.Has(adapter.BarePaths) {
			t.Unprovenf("that a snapshot with a file missing is refused: the adapter handles the files, and not the VMM alone")
		} else {
			d.checkRefused(fmt.Sprintf("%q missing", name))
		}
		t.Try(sparse.CopyTree(filepath.Join(d.original, name), path))
	}
	d.checkUndamaged()
	if !t.Description.Has(adapter.VerifiesSnapshots) {
		t.Notef("Files were only removed or cut to half. Changed bytes are untested, since %s.", adapter.VerifiesSnapshots.Unclaimed())
	}
}

func changedSnapshot(t *harness.T) {
	d := copyToDamage(t)
	pages := map[string][]int64{}
	resources.WalkPages(t, d.Path, func(path string, offset int64, page []byte) {
		pages[path] = append(pages[path], offset+int64(len(page)/2))
	})
	for _, name := range slices.Sorted(maps.Keys(d.files)) {
		path := filepath.Join(d.Path, name)
		// The first byte, one amid the data, and the last, which in a sparse file may lie in a hole.
		offsets := []int64{0, d.files[name] - 1}
		if data := pages[path]; len(data) > 0 {
			offsets = slices.Insert(offsets, 0, data[len(data)/2])
		}
		for _, offset := range offsets {
			t.Try(flipBit(path, offset))
			d.checkRefused(fmt.Sprintf("%q with byte %d changed", name, offset))
			t.Try(flipBit(path, offset))
		}
	}
	d.checkUndamaged()
}

// flipBit keeps the file's size and its time of modification, by which a VMM might remember it as verified.
func flipBit(path string, offset int64) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	value := []byte{0}
	if _, err := file.ReadAt(value, offset); err != nil {
		return err
	}
	value[0] ^= 1
	if _, err := file.WriteAt(value, offset); err != nil {
		return err
	}
	return os.Chtimes(path, time.Time{}, info.ModTime())
}

// replaceByCopy moves a snapshot aside and puts a copy in its place, for a case to damage. A VMM that names its
// files by their whole paths thus reads the copy too. It returns the original's new path, after the positive
// control: the copy restores.
func replaceByCopy(s *rig.Snapshot) (original string) {
	t := s.T
	original = t.NewPath("original")
	t.Try(os.Rename(s.Path, original))
	t.Try(sparse.CopyTree(original, s.Path))
	clone, failure := s.Attempt(rig.RestoreRequest{SkipRepair: true})
	if failure != nil {
		t.Try(errors.Join(os.RemoveAll(s.Path), os.Rename(original, s.Path)))
		s.Raw()
		t.Unsupportedf(reports.LacksControl, "the target does not restore an unchanged copy of a snapshot, so damage to one shows nothing: %v", failure)
	}
	rig.Ask(clone, probe.Connections, rig.None)
	t.Check("an unchanged copy: the restore works", true, "success", "success, and the guest answers")
	clone.Destroy()
	// The control of an empty console restores this path, so it must come before any damage.
	s.ShowsRuns()
	return original
}
