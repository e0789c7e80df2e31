// Package vps has the cases for VP targets, and the checks of VP-1 that other cases share.
package vps

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

var refusing = []adapter.Capability{adapter.VPTarget, adapter.RepairFailures}

// Cases lists the group's cases.
var Cases = []harness.Case{
	{
		ID: "vp/no-target", Title: "Without a target a clone has the source's VPs",
		Requirements: []string{"VP-1"}, Run: noTarget,
	},
	{
		ID: "vp/spare-capacity", Title: "A clone with VPs that were never started runs and answers",
		Requirements: []string{"LIFE-5"}, Run: spareCapacity,
	},
	{
		ID: "vp/each-target", Title: "Each valid target gives exactly that many working VPs",
		Requirements: []string{"VP-1"}, Needs: []adapter.Capability{adapter.VPTarget}, Run: eachTarget,
	},
	{
		ID: "vp/bad-target", Title: "A target of zero, below the online VPs or above the capacity is refused",
		Requirements: []string{"VP-2"}, Needs: refusing, Run: badTarget,
	},
	{
		ID: "vp/guest-cannot-online", Title: "A guest that cannot online VPs keeps those that it has",
		Requirements: []string{"VP-2"}, Needs: refusing, Run: guestCannotOnline,
	},
	inject.Case(overHostLimit, harness.Case{
		ID: "vp/over-host-limit", Title: "A capacity above the host's limit is refused",
		Requirements: []string{"VP-2"}, Needs: []adapter.Capability{adapter.MaskHost},
	}),
	{
		ID: "vp/bad-saved-state", Title: "VP state that is missing, duplicated or at odds with the topology is refused",
		Requirements: []string{"VP-2"}, Needs: []adapter.Capability{adapter.AlterSnapshot}, Run: badSavedState,
	},
	{
		ID: "vp/gap-not-captured", Title: "A guest whose online VPs have a gap cannot be captured",
		Requirements: []string{"VP-2", "LIFE-2"}, Needs: append([]adapter.Capability{adapter.SourceSurvives}, refusing...), Run: gapNotCaptured,
	},
}

func noTarget(t *harness.T) {
	CheckOnline(rig.Template(t, rig.Plain).Clone(), "no target", rig.Plain.Online)
}

func spareCapacity(t *harness.T) {
	rig.Template(t, rig.Plain).Clone().CheckWorking(t.For(rig.Liveness), "after a restore")
}

func eachTarget(t *harness.T) {
	var targets []int
	for target := rig.Plain.Online; target <= rig.Plain.VPs; target++ {
		if ValidTarget(t, target) {
			targets = append(targets, target)
		}
	}
	if len(targets) == 0 {
		t.Unsupportedf(reports.LacksFeature, "the target declares no VP count from %d to %d", rig.Plain.Online, rig.Plain.VPs)
	}
	if slices.Max(targets) == rig.Plain.Online {
		t.Unprovenf("that VPs come online: the target declares no VP count from %d to %d", rig.Plain.Online+1, rig.Plain.VPs)
	}
	template := rig.Template(t, rig.Plain)
	for _, target := range targets {
		what := fmt.Sprint("a target of ", target)
		clone := template.Begin(rig.RestoreRequest{VPs: &target}).CheckRestored(what)
		CheckOnline(clone, what, target)
		clone.Destroy()
	}
}

func badTarget(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	baseline := template.Baseline()
	for _, target := range []int{0, -1, rig.Plain.Online - 1, rig.Plain.VPs + 1, 1<<16 + rig.Plain.Online} {
		template.CheckRefused(baseline, fmt.Sprint("a target of ", target), rig.RestoreRequest{VPs: &target}, adapter.CauseVPTarget)
	}
}

func guestCannotOnline(t *harness.T) {
	baseline := rig.Template(t, rig.Plain).Baseline()
	limited := rig.Template(t, rig.Limited)
	if !ValidTarget(t, rig.Limited.Online+1) {
		t.Unprovenf("that the guest's declaration is the reason for the refusal: the target refuses %d VPs for any guest", rig.Limited.Online+1)
	}
	limited.CheckRefused(baseline, "one VP more", rig.RestoreRequest{VPs: new(rig.Limited.Online + 1), EntropyOptional: true}, adapter.CauseVPTarget, adapter.CauseCapability)

	t.About("VP-1")
	same := rig.RestoreRequest{EntropyOptional: true}
	if ValidTarget(t, rig.Limited.Online) {
		same.VPs = new(rig.Limited.Online)
	}
	CheckOnline(limited.Begin(same).CheckRestored("the same VPs"), "the same VPs", rig.Limited.Online)
}

func overHostLimit(t *harness.T, start inject.Start) {
	in := start(rig.Template(t, rig.Plain))
	// The online vCPUs would fit: it is the capacity that counts.
	below := in.Restore(inject.Fault{Host: observer.Host{MaxVPs: rig.Plain.VPs - 1}})
	below.CheckRefused("a limit below the capacity", inject.Reason{Cause: adapter.CauseTopology, Words: []string{"vp", "cpu", "processor"}})
	t.Weigh(harness.Minor("A guest with as many VPs as the host allows cannot be restored."))
	in.Restore(inject.Fault{Host: observer.Host{MaxVPs: rig.Plain.VPs}}).CheckRestored("a limit of exactly the capacity")
}

func badSavedState(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	baseline := template.Baseline()
	t.Weigh(harness.Minor("From a snapshot whose VP state was tampered with, a clone starts with VPs that are missing or mixed up."))
	for _, alteration := range []adapter.Alteration{adapter.AlterVPMissing, adapter.AlterVPDuplicated, adapter.AlterVPExtra, adapter.AlterVPSwapped} {
		inject.Altered(template, alteration).CheckRefused(baseline, string(alteration), rig.RestoreRequest{}, adapter.CauseTopology, adapter.CauseSnapshot)
	}
	inject.CheckCopyRestores(template, rig.RestoreRequest{}, adapter.CauseTopology, adapter.CauseSnapshot)
}

func gapNotCaptured(t *harness.T) {
	source := rig.Template(t, rig.Plain).Source(rig.RestoreRequest{})
	rig.Ask(source, probe.SetOnline, probe.Hotplug{VP: rig.Plain.Online, Online: true})
	rig.Ask(source, probe.SetOnline, probe.Hotplug{VP: 1})
	capture := source.BeginCapture(source.Request(0), "")
	t.About("VP-2")
	t.Weigh(harness.Minor("A guest that took a VP in the middle offline gets a snapshot that may not restore."))
	source.CheckFailed("VP 1 offline", capture.Wait(), adapter.CauseGuest, adapter.CauseTopology)
	// Whatever the cause was, the failed capture must be undone.
	t.About("LIFE-2")
	inject.CheckCaptureUndone("after the refusal", source, capture, capture.Wait().Cause)
}
