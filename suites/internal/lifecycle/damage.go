package lifecycle

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/internal/sparse"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// damaged is a copy of a snapshot, for a case to damage and mend.
type damaged struct {
	*rig.Snapshot
	t        *harness.T
	baseline *rig.ResourceUsage
	original string
	// watcher is set if the observer counts the VPs that run.
	watcher *rig.Watcher
	// files has the size of each file that is not empty, by its path within the snapshot.
	files map[string]int64
}

func copyToDamage(t *harness.T) *damaged {
	template, _ := pairTemplate(t)
	d := &damaged{t: t, files: map[string]int64{}}
	d.Snapshot = template.Source(rig.RestoreRequest{}).Snapshot(rig.Capture{Last: true, RunMarks: true})
	d.original = d.ReplaceByCopy()
	if t.WouldObserve(adapter.CountRuns) {
		d.watcher, _ = d.TryObserve(observer.Host{})
	}
	d.baseline = template.Baseline()
	t.Try(fs.WalkDir(os.DirFS(d.Path), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err == nil && info.Size() > 0 {
			d.files[name] = info.Size()
		}
		return err
	}))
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
		if o.VM.Destroy(); !o.AdapterExited() {
			d.baseline.CheckNothingLeft(what, o.VM)
		}
		return
	}
	// A VMM may learn of the damage only from its hypervisor, or have no finer causes than its own failure.
	d.CheckRefused(d.baseline, what, rig.RestoreRequest{SkipRepair: true}, adapter.CauseSnapshot, adapter.CauseBackendState, adapter.CauseBackend)
}

// checkMended shows that it was the damage that was refused, and that the refusals have done no harm.
func (d *damaged) checkMended() {
	d.CheckRestoresAs(d.t.For(rig.NothingLeft), "the copy, once it is mended", rig.RestoreRequest{})
}

func damagedSnapshot(t *harness.T) {
	d := copyToDamage(t)
	for _, name := range slices.Sorted(maps.Keys(d.files)) {
		path := filepath.Join(d.Path, name)
		// A smaller cut could take only what no VMM needs, such as a final newline.
		t.Try(os.Truncate(path, d.files[name]/2))
		d.checkRefused(fmt.Sprintf("%q cut to half", name))
		t.Try(os.Remove(path))
		d.checkRefused(fmt.Sprintf("%q missing", name))
		t.Try(sparse.CopyTree(filepath.Join(d.original, name), path))
	}
	d.checkMended()
}

func changedSnapshot(t *harness.T) {
	d := copyToDamage(t)
	pages := map[string][]int64{}
	rig.WalkPages(t, d.Path, func(path string, offset int64, page []byte) {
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
	d.checkMended()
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
