package lifecycle

import (
	"os"
	"path/filepath"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

func captureFaults(t *harness.T) {
	template, _ := pairTemplate(t)
	baseline := template.Baseline()
	source := beatingSource(template)
	var worked rig.Capturing
	sweepState(t, func(controls adapter.Controls) adapter.Status {
		capture := source.BeginCapture(source.With(controls))
		failure := capture.Wait()
		f := faultIn(source, controls, failure)
		switch {
		case !f.hit():
			worked = capture
		case !f.live():
			source.CheckCaptureUndone(f.what, capture, adapter.CauseBackend)
		default:
			if failure != nil {
				capture.CheckNoSnapshot(f.what)
			}
			t.Try(os.RemoveAll(capture.Path))
			source = f.checkNamed().replaceStopped(baseline, template)
		}
		return f.status
	})
	source.Destroy()
	baseline.CheckNothingLeft("after the sweep", source)
	restorable := *template
	restorable.Path = worked.Path
	restorable.Clone().CheckWorking("the capture that no call failed in")
}

func captureCancelled(t *harness.T) {
	template, _ := pairTemplate(t)
	source := template.Source(rig.RestoreRequest{})
	t.Must(t.FromAdapter().Check("phases that the target names", len(t.Description.SnapshotPhases) > 0, "some", t.Description.SnapshotPhases))
	for _, phase := range t.Description.SnapshotPhases {
		what := "a cancel before " + phase
		capture := source.BeginCapture(source.With(adapter.Controls{HoldAt: phase}))
		source.AwaitHold(capture.Operation, nil)
		checkCancelEnds(what, source, capture.Operation, captureUndone)
		source.CheckCaptureUndone(what, capture, adapter.CauseCancelled)
	}
	phases := t.Description.SnapshotPhases
	request := source.Request(t.Patience(500 * time.Millisecond))
	request.Controls.HoldAt = phases[min(2, len(phases)-1)]
	checkTimesOut("a deadline before "+request.Controls.HoldAt, source, request)
	source.Snapshot(rig.Capture{}).CheckRestores("a capture after all that", rig.RestoreRequest{})
}

func checkTimesOut(what string, source *rig.VM, request adapter.Request) {
	capture := source.BeginCapture(request)
	capture.CheckEnds(what+": the overrun", rig.Overrun, capture.Started.Add(time.Duration(request.TimeoutMS)*time.Millisecond))
	// The guest is told the deadline, and may be the first to say that it has passed.
	source.CheckCaptureUndone(what, capture, adapter.CauseDeadline, adapter.CauseGuest)
}

func prepareFails(t *harness.T) {
	source := rig.Template(t, rig.Proxied).Source(rig.RestoreRequest{})
	rig.Ask(source, probe.InstallHook, rig.None)
	rig.Ask(source, probe.InjectFault, probe.Fault{Action: probe.PreSnapshotHook})
	source.CheckCaptureUndone("a hook that fails", source.BeginCapture(source.Request(0)), adapter.CauseGuest)
	rig.Ask(source, probe.InjectFault, probe.Fault{Action: probe.PreSnapshotHook, Stall: true})
	checkTimesOut("a hook that hangs", source, source.Request(t.Patience(500*time.Millisecond)))
	rig.Ask(source, probe.InjectFault, probe.Fault{})
	source.Snapshot(rig.Capture{}).CheckRestores("a capture after that", rig.RestoreRequest{})
}

func badDestination(t *harness.T) {
	template, _ := pairTemplate(t)
	source := template.Source(rig.RestoreRequest{})
	file := t.NewPath("file")
	t.Try(os.WriteFile(file, nil, 0o600))
	// Prepared first, so that there is something to undo.
	source.Prepare()
	source.CheckCaptureUndone("a path below a file", source.BeginCaptureTo(source.Request(0), filepath.Join(file, "snapshot")), adapter.CauseStorage)

	existing := source.Snapshot(rig.Capture{})
	before := digestTree(t, existing.Path)
	source.CheckFailed("an existing snapshot", source.BeginCaptureTo(source.Request(0), existing.Path).Wait(), adapter.CauseStorage)
	harness.Equal(t.FromHost(), "the existing snapshot's files", before, digestTree(t, existing.Path))
	source.CheckWorkingAs(t.Checker, "an existing snapshot")
}
