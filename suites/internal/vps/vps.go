// Package vps has the cases for VP targets.
package vps

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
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
	{
		ID: "vp/over-host-limit", Title: "A capacity above the host's limit is refused",
		Requirements: []string{"VP-2"}, Needs: []adapter.Capability{adapter.MaskHost}, Run: overHostLimit,
	},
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
	rig.Template(t, rig.Plain).Clone().CheckVPs("no target", rig.Plain.Online)
}

func eachTarget(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	for target := rig.Plain.Online; target <= rig.Plain.VPs; target++ {
		if valid := t.Description.VPCounts; len(valid) == 0 || slices.Contains(valid, target) {
			clone := template.Restore(rig.RestoreRequest{VPs: &target})
			clone.CheckVPs(fmt.Sprint("a target of ", target), target)
			clone.Destroy()
		}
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
	limited.CheckRefused(baseline, "one VP more", rig.RestoreRequest{VPs: new(rig.Limited.Online + 1), EntropyOptional: true}, adapter.CauseVPTarget, adapter.CauseCapability)
	same := limited.CheckRestores("the same VPs", rig.RestoreRequest{VPs: new(rig.Limited.Online), EntropyOptional: true})
	same.CheckVPs("the same VPs", rig.Limited.Online)
}

func overHostLimit(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	// The online VPs would fit: it is the capacity that counts.
	template.CheckRefused(template.Baseline(), "a limit below the capacity", rig.Controlled(adapter.Controls{HostMaxVPs: rig.Plain.VPs - 1}), adapter.CauseTopology)
	template.CheckRestores("a limit of exactly the capacity", rig.Controlled(adapter.Controls{HostMaxVPs: rig.Plain.VPs}))
}

func badSavedState(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	baseline := template.Baseline()
	for _, alteration := range []adapter.Alteration{adapter.AlterVPMissing, adapter.AlterVPDuplicated, adapter.AlterVPExtra, adapter.AlterVPSwapped} {
		template.Altered(alteration).CheckRefused(baseline, string(alteration), rig.RestoreRequest{}, adapter.CauseTopology, adapter.CauseSnapshot)
	}
	// Otherwise the copying alone could be what is refused.
	template.Altered().CheckRestores("an unchanged copy", rig.RestoreRequest{})
}

func gapNotCaptured(t *harness.T) {
	t.About("VP-2")
	source := rig.Template(t, rig.Plain).Restore(rig.RestoreRequest{VPs: new(rig.Plain.VPs)})
	rig.Ask(source, probe.SetOnline, probe.Hotplug{VP: 1})
	source.CheckCaptureUndone("VP 1 offline", source.BeginCapture(source.Request(0)), adapter.CauseGuest, adapter.CauseTopology)
}
