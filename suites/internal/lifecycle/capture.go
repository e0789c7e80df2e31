package lifecycle

import (
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

func captureCancelled(t *harness.T) {
	t.Weigh(inject.SourceLost)
	template, _ := pairTemplate(t)
	source := template.Source(rig.RestoreRequest{})
	t.Must(t.FromAdapter().Check("phases that the target names", len(t.Description.SnapshotPhases) > 0, "some", t.Description.SnapshotPhases))
	for _, phase := range t.Description.SnapshotPhases {
		what := "a cancel before " + phase
		capture := source.BeginCapture(inject.With(source, adapter.Controls{HoldAt: phase}), "")
		inject.AwaitHold(source, capture.Operation, nil)
		checkCancelEnds(what, source, capture.Operation)
		inject.CheckCaptureUndone(what, source, capture, adapter.CauseCancelled)
	}
	phases := t.Description.SnapshotPhases
	request := source.Request(t.Patience(500 * time.Millisecond))
	request.Controls.HoldAt = phases[min(2, len(phases)-1)]
	checkTimesOut("a deadline before "+request.Controls.HoldAt, source, request)
	source.Snapshot(rig.Capture{}).Begin(rig.RestoreRequest{}).CheckRestored("a capture after all that")
}

func checkTimesOut(what string, source *rig.VM, request adapter.Request) {
	capture := source.BeginCapture(request, "")
	capture.CheckEnds(what+": the overrun", rig.Overrun, capture.Started.Add(time.Duration(request.TimeoutMS)*time.Millisecond))
	// The guest is told the deadline, and may be the first to say that it has passed.
	inject.CheckCaptureUndone(what, source, capture, adapter.CauseDeadline, adapter.CauseGuest)
}

func prepareFails(t *harness.T) {
	t.Weigh(inject.SourceLost)
	source := rig.Template(t, rig.Proxied).Source(rig.RestoreRequest{})
	rig.Ask(source, probe.InstallHook, rig.None)
	rig.Ask(source, probe.InjectFault, probe.Fault{Action: probe.PreSnapshotHook})
	inject.CheckCaptureUndone("a hook that fails", source, source.BeginCapture(source.Request(0), ""), adapter.CauseGuest)
	rig.Ask(source, probe.InjectFault, probe.Fault{Action: probe.PreSnapshotHook, Stall: true})
	checkTimesOut("a hook that hangs", source, source.Request(t.Patience(500*time.Millisecond)))
	rig.Ask(source, probe.InjectFault, probe.Fault{})
	source.Snapshot(rig.Capture{}).Begin(rig.RestoreRequest{}).CheckRestored("a capture after that")
}
