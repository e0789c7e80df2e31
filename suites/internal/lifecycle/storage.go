package lifecycle

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// struck says whether the fault came. If not, that part of the requirement is unproven.
func struck(w *rig.Watched, fault *observer.FileFault) bool {
	if !w.Reached() {
		w.VM.T.Unprovenf("that %v is handled: that step did not come again", fault)
	}
	return w.Failed
}

func writeFaults(t *harness.T) {
	template, _ := pairTemplate(t)
	storage := inject.StartStorage(t)
	baseline := template.CaptureBaseline()
	source, path := stampedSource(template), inject.Destination(t)
	control := storage.Capture(source.VM, path, nil)
	control.Reached()
	var written int64
	for _, step := range control.Steps {
		if step.Action == observer.Write {
			written += step.Bytes
		}
	}
	if written == 0 {
		t.Unsupportedf(reports.LacksControl, "the observer sees the VMM write no file, so a failed write would judge only its adapter")
	}
	t.Try(os.RemoveAll(path))

	faults := inject.FileFaults(t, control.Steps, observer.Open, observer.Mkdir, observer.Truncate, observer.Write, observer.Sync, observer.Link, observer.Rename)
	var left []string
	for _, fault := range faults {
		what, path := fault.String(), inject.Destination(t)
		source.dirty()
		w := storage.Capture(source.VM, path, fault)
		if !struck(w, fault) {
			t.Try(os.RemoveAll(path))
			continue
		}
		t.Must(source.checkOutcome(what, path, w, fault))
		if w.Failure != nil && len(inject.Leftovers(t, path)) > 0 {
			left = append(left, what)
			source.checkLeftover(what, path, fault)
		}
		t.Try(os.RemoveAll(path))
		// A retry after every step would take too long. The last one still shows what any step has lost for good.
		if fault.Action == observer.Write && w.Failure != nil && fault.Bytes > written/4 {
			t.Must(source.checkRetry(what, path))
			t.Try(os.RemoveAll(path))
		}
	}
	harness.None(t.Risking(inject.FilesLeft).FromHost(), "failures after which files are left", left)
	t.Must(source.checkRetry("every step fails in turn", path))

	source.checkFullDiskOver(storage, path, written/2)
	source.Destroy()
	baseline.CheckNothingLeft("after the sweep", source.VM)
}

// checkOutcome checks a capture that a fault has struck. A VMM may get round the fault, if its snapshot is then whole.
func (s *stamped) checkOutcome(what, path string, w *rig.Watched, fault *observer.FileFault) (running bool) {
	t := s.T
	if w.Failure != nil {
		return t.Risking(inject.SourceLost).FromHost().Check(what+": the capture ends", w.Ended(), "a failure", harness.Clip(w.Failure, 400)) &&
			s.CheckWorking(t.Risking(inject.SourceLost), what)
	}
	if fault.Action == observer.Sync {
		t.Risking(harness.Note("The snapshot may not outlast a crash of its host, as if it had never been flushed.")).
			FromHost().Check(what+": the capture fails", false, "a failure", "success")
	}
	if running = s.CheckWorking(t.Risking(inject.SourceLost), what); running {
		s.checkWhole(what, path)
	}
	return running
}

// checkLeftover checks that what a write has left half done cannot be taken for a snapshot.
func (s *stamped) checkLeftover(what, path string, fault *observer.FileFault) {
	if fault.Action != observer.Write {
		return
	}
	checker := s.T.Risking(harness.Critical("What a failed capture has left passes for a snapshot, and its clones run with a part of their memory missing."))
	if flaw, refused := s.tryClone(path); flaw == "" || refused {
		checker.Check(what+": a restore of what is left", true, "a refusal, or a whole clone", "one of those")
	} else {
		checker.Check(what+": a restore of what is left", false, "a refusal, or a whole clone", "a clone starts, and "+flaw)
	}
}

// checkFullDiskOver fills the disk during a capture whose destination holds an earlier snapshot.
func (s *stamped) checkFullDiskOver(storage *inject.Storage, earlier string, room int64) {
	const what = "a full disk under an earlier snapshot"
	t := s.T
	if !t.Description.Has(adapter.BarePaths) {
		t.Unprovenf("that a failed capture spares an earlier snapshot: %s", adapter.BarePaths.Unclaimed())
		return
	}
	before := contentsOf(t, earlier)
	s.dirty()
	// A VMM that refuses the destination writes nothing, and so needs no fault.
	switch w := storage.Capture(s.VM, earlier, inject.FullAfter(room)); {
	case w.Failure != nil:
		before.checkKept(t, what, earlier)
	case w.Failed:
		s.checkWhole(what, earlier)
	default:
		t.Unprovenf("that a failed capture spares an earlier snapshot: the VMM wrote too little to fill the disk")
	}
	s.checkUnharmed(what)
}

func readFaults(t *harness.T) {
	template, _ := pairTemplate(t)
	source := stampedSource(template)
	source.dirty()
	snapshot := source.Snapshot(rig.Capture{Last: true})
	if flaw, _ := source.tryClone(snapshot.Path); flaw != "" {
		source.runControl()
		t.Brokenf("a clone was broken before any fault, and another was not: %s", flaw)
	}
	storage := inject.StartStorageFor(snapshot)
	baseline := template.Baseline()
	control := storage.Restore(snapshot, nil)
	control.Reached()
	control.VM.Destroy()
	if !slices.ContainsFunc(control.Steps, func(step observer.Step) bool { return step.Action == observer.Read }) {
		t.Unprovenf("that a failed read is handled: the observer sees the VMM read no file")
	}
	faults := inject.FileFaults(t, control.Steps, observer.Open, observer.Read, observer.Map, observer.Attach)
	if t.Description.Has(adapter.OnDemandMemory) {
		// Those reads go on after the restore, and MEM-1 says what their failure may do.
		memory := filepath.Base(resources.LargestFile(t, snapshot.Path))
		faults = slices.DeleteFunc(faults, func(f *observer.FileFault) bool { return f.Action == observer.Read && f.File == memory })
	}
	if len(faults) == 0 {
		t.Unsupportedf(reports.LacksControl, "the observer sees the VMM open no file and no socket")
	}
	for _, fault := range faults {
		w := storage.Restore(snapshot, fault)
		if struck(w, fault) {
			checkFailedRead(fault.String(), w, source)
		}
		if w.VM.Destroy(); !w.AdapterExited {
			baseline.CheckNothingLeft(fault.String(), w.VM)
		}
	}
	flaw, _ := source.tryClone(snapshot.Path)
	checkFlawless(t.For(rig.NothingLeft), "after the sweep: a clone", flaw)
}

// checkFailedRead lets a VMM get round the fault, if its clone is then whole.
func checkFailedRead(what string, w *rig.Watched, source *stamped) {
	t := source.T
	if w.Failure == nil {
		flaw := flawOf(w.VM, source.stamps)
		// A VMM that reads on demand can only stop its guest.
		if w.Refresh(); w.Failure == nil || !w.Live {
			harm := harness.Critical("A restore that could not read or attach everything reports success, and its clone crashes or has lost data.")
			checkFlawless(t.Risking(harm), what+": the VMM carries on, and its clone", flaw)
			return
		}
	}
	t.FromHost().Check(what+": the VMM gives up", w.Ended() && (w.Live || len(w.Entered) == 0), "a failure, and no VP runs", w.Outcome())
}

func deviceStateFails(t *harness.T) {
	template, _ := pairTemplate(t)
	inject.CheckCopyRestores(template, rig.RestoreRequest{}).Destroy()
	baseline, broken := template.Baseline(), *template
	broken.Path = t.NewPath("altered")
	// This alteration is younger than the capability.
	if err := t.Target.Alter(t.Context(), adapter.AlterRequest{
		Snapshot: template.Path, Path: broken.Path, Alterations: []adapter.Alteration{adapter.AlterDeviceState},
	}); err != nil {
		t.Unsupportedf(reports.LacksControl, "the adapter does not make the alteration %q: %v", adapter.AlterDeviceState, err)
	}
	const what = "a device whose state cannot be loaded"
	t.Weigh(harness.Critical("A clone starts with a device that is dead, and hangs when it uses it."))
	failure := broken.CheckRefused(baseline, what, rig.RestoreRequest{SkipRepair: true}, adapter.CauseSnapshot, adapter.CauseBackendState)
	t.Risking(rig.Wording).FromAdapter().Check(what+": the error names its phase", failure.Phase != "", "a phase", failure)
	rig.During(t, rig.NothingLeft, func() { template.Begin(rig.RestoreRequest{}).CheckRestored(what + ", then a retry") })
}
