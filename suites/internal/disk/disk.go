// Package disk has the cases of DISK-1 and DISK-2. Its guests write numbered blocks in rounds: they submit a round at
// once, and wait for all of it before the next.
package disk

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

const (
	agrees  = "DISK-1"
	private = "DISK-2"
)

var (
	hangs    = harness.Critical("The guest waits for its disk for ever.")
	fails    = harness.Critical("The guest's reads or writes fail, and its file systems turn read-only.")
	corrupts = harness.Critical("The disk does not hold what the guest wrote, which corrupts its file systems.")
)

var (
	plain = rig.Guest{VPs: 1, Devices: []string{adapter.Disk}}
	// pair gets two queues from a VMM that gives each vCPU its own.
	pair = rig.Guest{VPs: 2, Devices: plain.Devices}
	// throttled takes a tenth of a second or more for a round.
	throttled = rig.Guest{VPs: 1, Devices: plain.Devices, Rate: 100}

	needs = []adapter.Capability{adapter.HasDisk}
)

// Cases lists the group.
var Cases = []harness.Case{
	{
		ID: "disk/direct-io", Title: "Direct writes that span a pause and two snapshots are all on each disk, and no others",
		Requirements: []string{agrees}, Needs: needs, Run: journey{guest: pair}.run,
	},
	{
		ID: "disk/cached-io", Title: "Writes through the page cache that span a pause and two snapshots are all on each disk, and no others",
		Requirements: []string{agrees}, Needs: needs, Run: journey{guest: plain, cached: true}.run,
	},
	{
		ID: "disk/requests-in-service", Title: "Requests that wait for the host's file at the boundary complete once",
		Requirements: []string{agrees}, Needs: needs, Run: journey{guest: plain, pause: pauseInService}.run,
	},
	{
		ID: "disk/requests-queued", Title: "Requests that wait in the queue of a throttled disk at the boundary complete once",
		Requirements: []string{agrees}, Needs: []adapter.Capability{adapter.HasDisk, adapter.DiskRate}, Optional: true,
		Run: journey{guest: throttled, pause: pauseInRound}.run,
	},
	{
		ID: "disk/private", Title: "A write to one clone's disk reaches no sibling, source or snapshot",
		Requirements: []string{private}, Needs: []adapter.Capability{adapter.HasDisk, adapter.DiskCopies}, Run: privateDisks,
	},
}
