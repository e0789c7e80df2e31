package inject

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// mostSteps is the most file calls of one operation that are failed in turn. Of more, a sample is.
const mostSteps = 20

// Storage fails a VMM's calls on files. No adapter has a control for that, so the observer does it for every target.
type Storage struct {
	t       *harness.T
	watcher *rig.Watcher
}

// StartStorage restarts the adapter under the observer. The case must have destroyed its VMs.
func StartStorage(t *harness.T) *Storage {
	return &Storage{t, rig.NewWatcher(t, observer.Host{Files: true})}
}

// StartStorageFor is StartStorage for a case that restores the snapshot, and must see whether vCPUs run.
func StartStorageFor(s *rig.Snapshot) *Storage {
	watcher, obstacle := s.TryObserve(observer.Host{Files: true})
	if watcher == nil {
		s.T.Unsupportedf(reports.LacksControl, "%s", obstacle)
	}
	return &Storage{s.T, watcher}
}

// FullAfter is a disk that is full once that many bytes have been written.
func FullAfter(bytes int64) *observer.FileFault {
	return &observer.FileFault{Step: observer.Step{Action: observer.Write, Bytes: bytes}}
}

// Do runs an operation on vm with a fault, which may be nil, in the files beneath dir. The result's Failed says
// whether the fault struck.
func (s *Storage) Do(vm *rig.VM, dir string, fault *observer.FileFault, operation func() error) *rig.Watched {
	defer s.watcher.End()
	return s.watcher.Do(observer.Faults{Dir: dir, File: fault}, func() (*rig.VM, error) { return vm, operation() })
}

// Capture is CaptureTo with a fault. Path must be a Destination.
func (s *Storage) Capture(source *rig.VM, path string, fault *observer.FileFault) *rig.Watched {
	return s.Do(source, filepath.Dir(path), fault, func() error { return CaptureTo(source, path) })
}

// Restore is a restore without repair, with a fault. The snapshot must be the case's own, and no template.
func (s *Storage) Restore(snapshot *rig.Snapshot, fault *observer.FileFault) *rig.Watched {
	defer s.watcher.End()
	// An adapter may give its VMM a copy, in the clone's directory.
	return s.watcher.Restore(snapshot, observer.Faults{Dir: filepath.Dir(snapshot.Path), File: fault})
}

// Destination returns a path for a snapshot in a directory of its own, where any trace of a failed capture shows.
func Destination(t *harness.T) string {
	parent := t.NewPath("capture")
	t.Try(os.Mkdir(parent, 0o700))
	return filepath.Join(parent, "snapshot")
}

// CaptureTo captures a source that carries on. If the adapter can, it leaves the destination wholly to its VMM.
func CaptureTo(source *rig.VM, path string) error {
	t := source.T
	source.Disconnect()
	return t.Target.Snapshot(t.Context(), adapter.SnapshotRequest{
		Request: With(source, adapter.Controls{BarePath: t.Description.Has(adapter.BarePaths)}),
		Path:    path, SkipPrepare: !t.Description.Has(adapter.Repair),
	})
}

// FileFaults returns a fault for each step with one of the actions, from an operation in which nothing went wrong.
// Reads and writes stop half way. Those of the largest file are also made short.
func FileFaults(t *harness.T, steps []observer.Step, actions ...observer.Action) (faults []*observer.FileFault) {
	steps = slices.DeleteFunc(slices.Clone(steps), func(step observer.Step) bool { return !slices.Contains(actions, step.Action) })
	if len(steps) == 0 {
		return nil
	}
	largest := slices.MaxFunc(steps, func(a, b observer.Step) int { return cmp.Compare(a.Bytes, b.Bytes) })
	if len(steps) > mostSteps {
		t.Notef("The operation has %d steps on files, so only the first and the last of each kind, and the largest, were failed.", len(steps))
		steps = sampleSteps(steps, largest)
	}
	// This comes first, so that it is not blamed for what a failure before it has lost.
	if largest.Bytes > 1 {
		faults = append(faults, &observer.FileFault{Step: largest, Short: true})
	}
	for _, step := range steps {
		step.Bytes /= 2
		faults = append(faults, &observer.FileFault{Step: step})
	}
	return faults
}

func sampleSteps(steps []observer.Step, largest observer.Step) (sample []observer.Step) {
	for i, step := range steps {
		alike := func(other observer.Step) bool { return other.Action == step.Action }
		if step == largest || !slices.ContainsFunc(steps[:i], alike) || !slices.ContainsFunc(steps[i+1:], alike) {
			sample = append(sample, step)
		}
	}
	return sample
}
