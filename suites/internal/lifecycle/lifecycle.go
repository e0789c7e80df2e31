// Package lifecycle has the cases for a guest that must live on, for failures of the lifecycle, and for what
// clones share.
package lifecycle

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
)

var (
	sweeping        = []adapter.Capability{adapter.FailCalls}
	sweepingSources = []adapter.Capability{adapter.FailCalls, adapter.SourceSurvives}
	placing         = []adapter.Capability{adapter.BarePaths, adapter.SourceSurvives}
)

// Cases lists the group's cases.
var Cases = []harness.Case{
	inject.Case(restoreFaults, harness.Case{
		ID: "life/restore-faults", Title: "Each backend call of a restore fails in turn",
		Requirements: []string{"LIFE-1", "REP-6"}, Needs: sweeping,
	}),
	inject.Case(resumeFaults, harness.Case{
		ID: "life/resume-faults", Title: "Each backend call of a resume fails in turn",
		Requirements: []string{"LIFE-1"}, Needs: sweeping,
	}),
	{
		ID: "life/resume-cancelled", Title: "A resume that is cancelled in any phase starts no VP",
		Requirements: []string{"LIFE-1"}, Needs: []adapter.Capability{adapter.HoldPhase, adapter.Cancel}, Optional: true, Run: resumeCancelled,
	},
	inject.Case(captureFaults, harness.Case{
		ID: "life/capture-faults", Title: "Each backend call of a capture fails in turn",
		Requirements: []string{"LIFE-2"}, Needs: sweepingSources, Long: true,
	}),
	{
		ID: "life/capture-cancelled", Title: "A capture that is cancelled in any phase, or times out, is undone",
		Requirements: []string{"LIFE-2"}, Needs: []adapter.Capability{adapter.HoldPhase, adapter.Cancel, adapter.SourceSurvives}, Run: captureCancelled,
	},
	inject.Case(restoreUndoFails, harness.Case{
		ID: "life/undo-fails", Title: "When the undo of a restore fails too, the VM is stopped and both errors are reported",
		Requirements: []string{"LIFE-1"}, Needs: sweeping,
	}),
	inject.Case(captureUndoFails, harness.Case{
		ID: "life/capture-undo-fails", Title: "When the undo of a capture fails too, the source is stopped and both errors are reported",
		Requirements: []string{"LIFE-2"}, Needs: sweepingSources,
	}),
	{
		ID: "life/write-faults", Title: "Each step of writing a snapshot fails in turn, and the next capture is whole",
		Requirements: []string{"LIFE-2"}, Needs: []adapter.Capability{adapter.SourceSurvives}, Long: true, Run: writeFaults,
	},
	{
		ID: "life/read-faults", Title: "Each step of reading a snapshot, or of attaching a device, fails in turn",
		Requirements: []string{"LIFE-1"}, Run: readFaults,
	},
	{
		ID: "life/device-state", Title: "A restore in which a device's state cannot be loaded starts no VP",
		Requirements: []string{"LIFE-1"}, Needs: []adapter.Capability{adapter.AlterSnapshot}, Run: deviceStateFails,
	},
	{
		ID: "life/bad-destination", Title: "An awkward destination is refused, or gets a whole snapshot",
		Requirements: []string{"LIFE-2"}, Needs: placing, Run: badDestination,
	},
	{
		ID: "life/snapshot-replaced", Title: "A capture over an earlier snapshot, or over the source's own, is refused or whole",
		Requirements: []string{"LIFE-2"}, Needs: placing, Run: snapshotReplaced,
	},
	{
		ID: "life/snapshot-in-use", Title: "A capture over the snapshot of a running clone leaves that clone alone",
		Requirements: []string{"LIFE-2"}, Needs: placing, Run: snapshotInUse,
	},
	{
		ID: "life/private-memory", Title: "Clones have all their source's memory, and a write in one reaches no sibling, parent or snapshot",
		Requirements: []string{"LIFE-3", "LIFE-5"}, Long: true, Run: privateMemory,
	},
	{
		ID: "life/high-memory", Title: "Memory above 4 GiB survives two generations",
		Requirements: []string{"LIFE-3", "LIFE-5"}, Long: true, Run: highMemory,
	},
	{
		ID: "life/clone-of-clone", Title: "A snapshot of a clone has that clone's VPs, and its clones get their own clock",
		Requirements: []string{"LIFE-3"}, Needs: []adapter.Capability{adapter.CapturesClones, adapter.VPTarget, adapter.RepairFailures}, Run: cloneOfClone,
	},
	{
		ID: "life/access-once", Title: "Console output that spans boundaries is neither lost nor repeated",
		Requirements: []string{"LIFE-4"}, Long: true, Run: accessOnce,
	},
	{
		ID: "life/input-once", Title: "Input that spans a pause is neither lost nor repeated",
		Requirements: []string{"LIFE-4"}, Run: inputOnce,
	},
	{
		ID: "life/connections", Title: "Connections from before the boundary end, and new ones work both ways",
		Requirements: []string{"LIFE-4"}, Optional: true, Run: connections,
	},
	{
		ID: "life/queued-packet", Title: "A vsock packet that is queued at the boundary does not stall its queue",
		Requirements: []string{"LIFE-4"}, Optional: true, Run: queuedPacket,
	},
	{
		ID: "life/unread-input", Title: "Input that waits in the UART at a boundary is still there after it",
		Requirements: []string{"LIFE-4"}, Optional: true, Run: unreadInput,
	},
	{
		ID: "life/prepare-fails", Title: "A pre-snapshot hook that fails or hangs leaves the source running",
		Requirements: []string{"LIFE-2"}, Needs: []adapter.Capability{adapter.SourceSurvives, adapter.RepairFailures}, Run: prepareFails,
	},
	{
		ID: "life/after-pause", Title: "After a pause every VP runs and every channel answers",
		Requirements: []string{"LIFE-5"}, Run: afterPause,
	},
	{
		ID: "life/after-snapshot", Title: "In a source that carries on, every VP runs and every channel answers",
		Requirements: []string{"LIFE-5"}, Needs: []adapter.Capability{adapter.SourceSurvives}, Optional: true, Run: afterSnapshot,
	},
	{
		ID: "life/after-restore", Title: "After a restore every VP runs and every channel answers, also in a clone of a clone",
		Requirements: []string{"LIFE-3", "LIFE-5"}, Run: afterRestore,
	},
	{
		ID: "life/busy-uart", Title: "A UART whose driver waits for the transmitter's interrupt carries on after each boundary",
		Requirements: []string{"LIFE-5"}, Run: busyUART,
	},
	{
		ID: "life/console-input", Title: "What is typed on the console arrives after each boundary",
		Requirements: []string{"LIFE-3", "LIFE-5"}, Needs: []adapter.Capability{adapter.ConsoleInput}, Optional: true, Run: consoleInput,
	},
	{
		ID: "life/port-reuse", Title: "New connections work while the guest keeps its sockets from before the snapshot",
		Requirements: []string{"LIFE-5"}, Optional: true, Run: portReuse,
	},
	{
		ID: "life/early-connection", Title: "A connection that a clone accepts as it starts stays up",
		Requirements: []string{"LIFE-5"}, Optional: true, Run: earlyConnection,
	},
	{
		ID: "life/early-boot", Title: "A guest that is paused and cloned early in its boot finishes it",
		Requirements: []string{"LIFE-5"}, Optional: true, Run: earlyBoot,
	},
	{
		ID: "life/interrupt-in-delivery", Title: "A snapshot that catches an interrupt in delivery restores",
		Requirements: []string{"LIFE-5"}, Needs: []adapter.Capability{adapter.ShowEvents, adapter.CapturesClones}, Optional: true, Run: interruptInDelivery,
	},
	{
		ID: "life/restores-at-once", Title: "Restores that overlap all succeed, each with its own ID and seed",
		Requirements: []string{"LIFE-6"}, Run: restoresAtOnce,
	},
	{
		ID: "life/one-restore-fails", Title: "A restore that fails leaves those in progress alone",
		Requirements: []string{"LIFE-6"}, Needs: []adapter.Capability{adapter.Repair}, Run: oneRestoreFails,
	},
	{
		ID: "life/damaged-snapshot", Title: "A snapshot with a file missing or cut short is refused",
		Requirements: []string{"LIFE-7"}, Run: damagedSnapshot,
	},
	{
		ID: "life/changed-snapshot", Title: "A snapshot with one byte changed is refused",
		Requirements: []string{"LIFE-7"}, Needs: []adapter.Capability{adapter.VerifiesSnapshots}, Optional: true, Run: changedSnapshot,
	},
}
