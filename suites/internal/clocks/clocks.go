// Package clocks has the cases for time across a pause or a restore.
package clocks

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Cases lists the group's cases.
var Cases = []harness.Case{
	{
		ID: "clk/restore-step", Title: "Across a restore each clock steps as its policy says, under each clock source",
		Requirements: []string{"CLK-1"}, Long: true, Run: restoreStep,
	},
	{
		ID: "clk/pause-step", Title: "Across a plain pause each clock steps as its policy says, under each clock source",
		Requirements: []string{"CLK-1"}, Run: pauseStep,
	},
	{
		ID: "clk/scaled-tsc", Title: "On a host with another TSC rate, a clone's TSC keeps the snapshot's rate and its clock keeps time",
		Requirements: []string{"CLK-1"}, Architecture: arch.AMD64, Needs: []adapter.Capability{adapter.AlterSnapshot}, Optional: true, Run: scaledTSC,
	},
	{
		ID: "clk/other-rate", Title: "On a second host whose TSC really is faster, a clone's TSC keeps the snapshot's rate and its clock keeps time",
		Requirements: []string{"CLK-1"}, Architecture: arch.AMD64, Optional: true, Run: leaveForOtherRate, Moved: keepsRateOnArrival, MovedTo: platform.OtherTSCRate,
	},
	{
		ID: "clk/never-backwards", Title: "No clock goes back between two readings that have the boundary between them",
		Requirements: []string{"CLK-2"}, Run: neverBackwards,
	},
	{
		ID: "clk/negative-pause", Title: "A snapshot from the future never sets a clock back",
		Requirements: []string{"CLK-2"}, Needs: []adapter.Capability{adapter.AlterSnapshot}, Run: negativePause,
	},
	{
		ID: "clk/across-vps", Title: "A reading on one VP is never behind an earlier one on another",
		Requirements: []string{"CLK-3"}, Run: acrossVPs,
	},
	{
		ID: "clk/synchronized", Title: "Every VP starts with the same TSC offset, and no clock is set once a VP has run",
		Requirements: []string{"CLK-4"}, Architecture: arch.AMD64, Optional: true, Run: synchronized,
	},
	{
		ID: "clk/set-fails", Title: "A restore in which KVM fails to set a clock is refused",
		Requirements: []string{"CLK-4"}, Optional: true, Run: setFails,
	},
	inject.Case(readBack, harness.Case{
		ID: "clk/read-back", Title: "A TSC that the hypervisor did not take stops any VP from starting",
		Requirements: []string{"CLK-4"}, Architecture: arch.AMD64, Needs: []adapter.Capability{adapter.SkewClock},
	}),
	{
		ID: "clk/timers", Title: "Timers on idle VPs fire on time after a restore and after a pause",
		Requirements: []string{"CLK-5"}, Long: true, Run: timers,
	},
	{
		ID: "clk/timers-due", Title: "A timer that falls due at the boundary still fires",
		Requirements: []string{"CLK-5"}, Long: true, Run: timersDue,
	},
	{
		ID: "clk/timer-in-capture", Title: "A timer that KVM delivers between two reads of a VP's state still fires in the clone",
		Requirements: []string{"CLK-5"}, Architecture: arch.AMD64, Optional: true, Run: timerInCapture,
	},
	{
		ID: "clk/stable", Title: "The TSC and the clock that Linux checks it against step together, in a restore and in a pause",
		Requirements: []string{"CLK-5"}, Architecture: arch.AMD64, Long: true, Run: stable,
	},
	{
		ID: "clk/long-pause", Title: "A long pause does not trip the kernel's lockup detector",
		Requirements: []string{"CLK-5"}, Run: longPause,
	},
	{
		ID: "clk/wall-clock", Title: "A clone's wall clock is the host's, from the workload's first run on",
		Requirements: []string{"CLK-6"}, Needs: []adapter.Capability{adapter.Repair}, Run: wallClock,
	},
	{
		ID: "clk/source-wall-clock", Title: "A source that carries on has the host's wall clock after each snapshot",
		Requirements: []string{"CLK-7"}, Needs: []adapter.Capability{adapter.Repair, adapter.SourceSurvives}, Run: sourceWallClock,
	},
}

var (
	unsetClock = harness.Minor("If the hypervisor cannot set a clock, the guest runs with a wrong one.")
	setLate    = harness.Major("The guest reads a wrong time after the restore, and its clock then jumps.")
)

func under(policy adapter.ClockPolicy) rig.RestoreRequest {
	return rig.RestoreRequest{ClockPolicy: policy.Name}
}

// captureQuietly ends the source with a snapshot that has no handshake, whose traffic would wake the vCPUs.
func captureQuietly(source *rig.VM) *rig.Snapshot {
	return source.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &rig.Before{}})
}
