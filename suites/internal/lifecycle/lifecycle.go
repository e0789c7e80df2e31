// Package lifecycle has the cases for failures of the lifecycle, and for what clones share.
package lifecycle

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

var (
	sweeping        = []adapter.Capability{adapter.FailCalls, adapter.CountRuns}
	sweepingSources = []adapter.Capability{adapter.FailCalls, adapter.CountRuns, adapter.SourceSurvives}
)

// Cases lists the group's cases.
var Cases = []harness.Case{
	{
		ID: "life/restore-faults", Title: "Each backend call of a restore fails in turn",
		Requirements: []string{"LIFE-1", "REP-6"}, Needs: sweeping, Run: restoreFaults,
	},
	{
		ID: "life/resume-faults", Title: "Each backend call of a resume fails in turn",
		Requirements: []string{"LIFE-1"}, Needs: sweeping, Run: resumeFaults,
	},
	{
		ID: "life/resume-cancelled", Title: "A resume that is cancelled in any phase starts no VP",
		Requirements: []string{"LIFE-1"}, Needs: []adapter.Capability{adapter.HoldPhase, adapter.Cancel, adapter.CountRuns}, Run: resumeCancelled,
	},
	{
		ID: "life/capture-faults", Title: "Each backend call of a capture fails in turn",
		Requirements: []string{"LIFE-2"}, Needs: sweepingSources, Run: captureFaults,
	},
	{
		ID: "life/capture-cancelled", Title: "A capture that is cancelled in any phase, or times out, is undone",
		Requirements: []string{"LIFE-2"}, Needs: []adapter.Capability{adapter.HoldPhase, adapter.Cancel, adapter.SourceSurvives}, Run: captureCancelled,
	},
	{
		ID: "life/undo-fails", Title: "When the undo fails too, the VM is stopped and both errors are reported",
		Requirements: []string{"LIFE-1", "LIFE-2"}, Needs: sweepingSources, Run: undoFails,
	},
	{
		ID: "life/bad-destination", Title: "A snapshot that cannot be written harms neither the source nor another snapshot",
		Requirements: []string{"LIFE-2"}, Needs: []adapter.Capability{adapter.SourceSurvives, adapter.RepairFailures}, Run: badDestination,
	},
	{
		ID: "life/private-memory", Title: "A write in one clone reaches no sibling, parent or snapshot",
		Requirements: []string{"LIFE-3"}, Run: privateMemory,
	},
	{
		ID: "life/high-memory", Title: "Memory above 4 GiB survives two generations",
		Requirements: []string{"LIFE-3"}, Run: highMemory,
	},
	{
		ID: "life/clone-of-clone", Title: "A snapshot of a clone has that clone's VPs, and its clones get their own clock",
		Requirements: []string{"LIFE-3"}, Needs: []adapter.Capability{adapter.VPTarget, adapter.RepairFailures}, Run: cloneOfClone,
	},
	{
		ID: "life/access-once", Title: "Console output that spans boundaries is neither lost nor repeated",
		Requirements: []string{"LIFE-4"}, Run: accessOnce,
	},
	{
		ID: "life/connections", Title: "Connections from before the boundary end, and new ones work both ways",
		Requirements: []string{"LIFE-4"}, Run: connections,
	},
	{
		ID: "life/prepare-fails", Title: "A pre-snapshot hook that fails or hangs leaves the source running",
		Requirements: []string{"LIFE-2"}, Needs: []adapter.Capability{adapter.SourceSurvives, adapter.RepairFailures}, Run: prepareFails,
	},
}
