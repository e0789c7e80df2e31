// Package devices has the cases for a NIC, a balloon and an entropy device.
package devices

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

var (
	needsNIC     = []adapter.Capability{adapter.HasNIC}
	needsBalloon = []adapter.Capability{adapter.HasBalloon}
	needsRNG     = []adapter.Capability{adapter.HasRNG}
)

// Cases lists the group's cases.
var Cases = []harness.Case{
	{
		ID: "net/idle-queues", Title: "Frames pass both ways after each boundary",
		Requirements: []string{net1}, Needs: needsNIC, Run: idleQueues,
	},
	{
		ID: "net/arriving-frames", Title: "Frames that arrive during a pause or a restore do not stall the NIC",
		Requirements: []string{net1}, Needs: needsNIC, Run: arrivingFrames,
	},
	{
		ID: "net/full-receive-queue", Title: "A receive queue that is full at the boundary works after it",
		Requirements: []string{net1}, Needs: needsNIC, Run: fullReceiveQueue,
	},
	{
		ID: "net/full-transmit-queue", Title: "A transmit queue that is full at the boundary drains after it",
		Requirements: []string{net1}, Needs: needsNIC, Run: fullTransmitQueue,
	},
	{
		ID: "net/own-link", Title: "Each clone's frames stay on its own link",
		Requirements: []string{net1}, Needs: needsNIC, Run: ownLink,
	},
	{
		ID: "dev/inflated-balloon", Title: "An inflated balloon keeps its size, deflates, and gives back usable pages",
		Requirements: []string{dev1}, Needs: needsBalloon, Run: inflatedBalloon,
	},
	{
		ID: "dev/inflating-balloon", Title: "A balloon that is inflating at the boundary reaches its size",
		Requirements: []string{dev1}, Needs: needsBalloon, Run: inflatingBalloon,
	},
	{
		ID: "dev/idle-rng", Title: "The entropy device answers after each boundary, and repeats nothing in a sibling",
		Requirements: []string{dev1}, Needs: needsRNG, Run: idleRNG,
	},
	{
		ID: "dev/busy-rng", Title: "A read of the entropy device that spans the boundary ends",
		Requirements: []string{dev1}, Needs: needsRNG, Run: busyRNG,
	},
}
