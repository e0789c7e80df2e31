// Package builds has the case for a snapshot that another build of the VMM restores.
package builds

import (
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Cases lists the group's cases. The harness charges the other cases' failures to the requirement too; see harness.AcrossBuilds.
var Cases = []harness.Case{{
	ID: "life/other-build", Title: "Another build of the VMM restores a snapshot with its memory and VPs, or refuses it",
	Requirements: []string{harness.AcrossBuilds}, Run: otherBuild,
}}

func otherBuild(t *harness.T) {
	if t.Description.OtherBuild == "" {
		t.NotApplicablef("one build captures and restores; name another with --restore-vmm-path")
	}
	guest, pattern := rig.Guest{VPs: 2}, probe.Stamps{Rest: 1}
	source := rig.Boot(t, guest)
	rig.Ask(source, probe.FillMemory, probe.Fill{Key: pattern.Rest})
	snapshot := source.Snapshot(rig.Capture{Last: true, RunMarks: true})

	control := snapshot.Restore(rig.RestoreRequest{Request: adapter.Request{Controls: adapter.Controls{SwapBuilds: true}}})
	t.Must(harness.Equal(t.For(rig.Liveness), "a restore by the capturing build: pages that differ", 0, rig.Ask(control, probe.CheckMemory, pattern)))
	showsRuns := rig.Eventually(t, t.Patience(2*time.Second), func() bool { return strings.Contains(control.Console(), probe.RunMark) })
	control.Destroy()

	clone, failure := snapshot.Attempt(rig.RestoreRequest{})
	if failure != nil {
		t.Must(t.FromAdapter().Check("a restore that fails is refused before any VP runs", failure.IsRefusal(), "a refusal", failure))
		if !showsRuns {
			t.Unprovenf("that no VP ran before the refusal: the guest was not seen to write when it runs")
		}
		harness.Equal(t, "bytes that the refused guest wrote to its console", 0, len(clone.Console()))
		// A build that cannot restore at all would refuse too.
		guest.SwapBuilds = true
		rig.Boot(t, guest).Snapshot(rig.Capture{Last: true}).Clone().Look()
		t.Notef("Build %s restores its own snapshot, and refuses that of build %s: %v", t.Description.OtherBuild, t.Description.Version, failure)
		return
	}
	pages, err := rig.TryAsk(clone, probe.CheckMemory, pattern)
	if err != nil {
		t.Failf("the clone does not answer: %v", err)
	}
	harness.Equal(t, "pages that differ", 0, pages)
	worked, err := rig.TryAsk(clone, probe.Work, 1)
	if err != nil {
		t.Failf("the clone runs no work: %v", err)
	}
	harness.Equal(t, "VPs that run work", guest.VPs, len(worked))
}
