// Package devices has the cases for a NIC, a balloon and an entropy device.
package devices

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

var (
	needsNIC     = []adapter.Capability{adapter.HasNIC}
	needsRepair  = []adapter.Capability{adapter.HasNIC, adapter.Repair}
	needsGiven   = []adapter.Capability{adapter.HasNIC, adapter.Repair, adapter.NetworkIdentity}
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
		ID: "net/given-identity", Title: "A clone has the MAC and addresses that the host gave it, announces them, and sends nothing as its source",
		Requirements: []string{net2}, Needs: needsGiven, Run: givenIdentity,
	},
	{
		ID: "net/default-identity", Title: "A clone that is given nothing has a MAC and a lease of its own, and sends nothing as its source",
		Requirements: []string{net2}, Needs: needsRepair, Run: defaultIdentity,
	},
	{
		ID: "net/source-keeps-identity", Title: "A source that is resumed keeps its addresses and its TCP connection",
		Requirements: []string{net2}, Needs: needsGiven, Run: sourceKeepsIdentity,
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
