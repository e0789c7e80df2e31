package rig

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
)

// Before is what the probe read in a source shortly before the boundary.
type Before struct {
	probe.View
	// Workload is the workload's last run.
	Workload probe.Observation
	// WorkloadSeed is the seed that had been left for the workload.
	WorkloadSeed []byte
}

// Before reads the guest, having the workload run once more.
func (vm *VM) Before() Before {
	runs := vm.RunWorkload()
	return Before{View: vm.Look(), Workload: runs[len(runs)-1], WorkloadSeed: Ask(vm, probe.ReadSeed, None)}
}

// Capture holds the options of VM.Snapshot. The zero value prepares the guest and lets the source carry on.
type Capture struct {
	// Unprepared leaves the handshake out. Its clones are restored without repair.
	Unprepared bool
	// Last destroys the source at the boundary.
	Last bool
	// Before, if set, stands in for a reading that the guest is now too busy or too paused to give.
	Before *Before
	// Connected leaves the connection to the probe open across the boundary.
	Connected bool
	// RunMarks has the guest write to its console across the boundary, so that CheckNoVPRan can observe a clone
	// that runs. The guest must not be paused.
	RunMarks bool
	// Parent makes the snapshot a diff against the VM's latest one. Full forbids a diff.
	Parent *Snapshot
	Full   bool
	// Path is the directory to create. Empty means one that is removed after the case.
	Path string
	// Timeout replaces the usual time, which suits a small guest.
	Timeout time.Duration
}

// Snapshot is a snapshot, with what is known of its source.
type Snapshot struct {
	Path   string
	Guest  Guest
	Before Before
	// T is the case that uses the snapshot.
	T *harness.T `json:"-"`

	lineage
	unprepared bool
	runMarks   *runMarks
	// parent is the directory of a diff's parent.
	parent string
}

// Snapshot captures the VM.
func (vm *VM) Snapshot(capture Capture) *Snapshot {
	t := vm.T
	if vm.From != nil && !t.Description.Has(adapter.CapturesClones) {
		t.Unsupportedf(reports.LacksFeature, "the target disclaims %q", adapter.CapturesClones)
	}
	s := &Snapshot{Path: capture.Path, Guest: vm.Guest, T: t, unprepared: capture.Unprepared || !t.Description.Has(adapter.Repair)}
	if s.Path == "" {
		s.Path = t.NewPath("snapshot")
	}
	if capture.Parent != nil {
		s.parent = capture.Parent.Path
	}
	if capture.Before != nil {
		s.Before = *capture.Before
	} else {
		s.Before = vm.Before()
	}
	s.lineage = lineage{stake: vm.stake, restores: vm.restores(), ofLiveClone: vm.From != nil && vm.lastAnswer.op != ""}
	if capture.RunMarks {
		Ask(vm, probe.StartRunMarks, None)
		s.runMarks = &runMarks{original: *s}
	}
	if !capture.Connected {
		vm.Disconnect()
	}
	vm.mustLive("capturing", t.Target.Snapshot(t.Context(), adapter.SnapshotRequest{
		Request: vm.Request(capture.Timeout), Path: s.Path, SkipPrepare: s.unprepared, StayPaused: capture.Last,
		Machine: adapter.Machine{Parent: s.parent}, Full: capture.Full,
	}))
	if capture.Last {
		vm.Destroy()
	}
	return s
}

// For returns a snapshot that was prepared in another case or on another host, for use in t.
func (s *Snapshot) For(t *harness.T) *Snapshot {
	return &Snapshot{Path: s.Path, Guest: s.Guest, Before: s.Before, T: t, unprepared: s.unprepared || !t.Description.Has(adapter.Repair)}
}

// Capturing is a capture that runs while the case goes on.
type Capturing struct {
	*Operation
	Path string
}

// BeginCapture starts a snapshot of the VM, and returns without waiting for it. An empty path means one in a
// directory of its own, where any trace of a failed capture shows.
func (vm *VM) BeginCapture(request adapter.Request, path string) Capturing {
	if path == "" {
		path = filepath.Join(vm.T.NewPath("capture"), "snapshot")
		vm.T.Try(os.Mkdir(filepath.Dir(path), 0o700))
	}
	vm.Disconnect()
	target := vm.T.Target
	return Capturing{Go(vm.T, func(ctx context.Context) error {
		return target.Snapshot(ctx, adapter.SnapshotRequest{Request: request, Path: path})
	}), path}
}

// CapturesClones says whether the target can make a second generation. If not, it notes that the case has none.
func CapturesClones(t *harness.T) bool {
	can := t.Description.Has(adapter.CapturesClones)
	if !can {
		t.Notef("The target cannot capture a clone, so only the first generation is judged.")
	}
	return can
}

// Source returns a guest like the snapshot's, for a case to capture. That is a clone if the target can capture one,
// which is quicker than a boot.
func (s *Snapshot) Source(request RestoreRequest) *VM {
	if !s.T.Description.Has(adapter.CapturesClones) {
		return Boot(s.T, s.Guest)
	}
	return s.Restore(request)
}
