package devices

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

const net1 = "NET-1"

func idleQueues(t *harness.T) {
	n, vm := bootNetwork(t, 0)
	cross(vm, net1, func(*rig.VM) crossing {
		return crossing{after: func(vm *rig.VM, when string) { t.Must(n.checkPassing(vm, when, lap)) }}
	})
}

// arrivingFrames has frames on their way as the guest stops, waiting while it is paused, and waiting for a clone before it runs.
func arrivingFrames(t *harness.T) {
	n, vm := cloneNetwork(t, 0)
	cross(vm, net1, func(source *rig.VM) crossing {
		n.sendBurst(source)
		return crossing{
			paused: func() {
				n.sendBurst(source)
				if !rig.Eventually(t, stallTimeout(t), func() bool { return source.Link.State().Next == burst }) {
					t.Unprovenf("frames that wait during a pause: the link did not take them")
				}
			},
			restoring: n.sendBurst,
			after: func(vm *rig.VM, when string) {
				t.Must(n.checkPassing(vm, when, burst))
				if vm != source && vm.Link.State().FirstSent.After(vm.Restoring.Ended) {
					t.Unprovenf("frames that wait for a clone: its link took none until the restore had ended")
				}
			},
		}
	})
}

// fullReceiveQueue takes the guest's interface down, and sends until the device has no buffer left and holds up the link.
func fullReceiveQueue(t *harness.T) {
	// most is several times what a ring, a tap and a socket hold together.
	const most, unproven = 8192, "a receive queue that is full at the boundary: "
	n, vm := cloneNetwork(t, 0)
	cross(vm, net1, func(source *rig.VM) crossing {
		flow := n.newFlow(source)
		rig.Ask(source, probe.SetNICUp, false)
		source.Link.Send(probe.Frames{Flow: flow, End: most})
		var taken uint32
		for moved := true; moved; {
			// An answer shows that the VMM has had time to run.
			source.Look()
			moved = rig.Eventually(t, t.Patience(50*time.Millisecond), func() bool { return source.Link.State().Next > taken })
			taken = source.Link.State().Next
		}
		source.Link.Send(probe.Frames{})
		if taken == most {
			t.Unprovenf("%sthe target took %d frames that the guest had no room for", unproven, most)
		}
		// A clone's device, too, then has a frame to deliver and no buffer for it.
		return crossing{restoring: n.sendBurst, after: func(vm *rig.VM, when string) {
			rig.Ask(vm, probe.SetNICUp, true)
			t.Must(n.checkPassing(vm, when, burst))
			if vm == source {
				return
			}
			// These came on the source's link, so only the ring can have brought them.
			if held := toGuest(vm).arrivals().Flows[flow].Frames; held == 0 {
				t.Unprovenf("%sno frame was in it", unproven)
			} else {
				t.Notef("The receive queue held %d frames %s. The link had stopped at %d.", held, when, taken)
			}
		}}
	})
}

// fullTransmitQueue has the guest send without end. A link that is not read holds up a socket, and a rate limit a tap.
func fullTransmitQueue(t *harness.T) {
	// At this rate a ring takes seconds to drain, so frames from before the last question are still there at the boundary.
	const rate, unproven = 100, "a transmit queue that is full at the boundary: "
	n, vm := cloneNetwork(t, rate)
	cross(vm, net1, func(source *rig.VM) crossing {
		flow, out := n.newFlow(source), fromGuest(source)
		source.Link.Hold(true)
		out.send(probe.Frames{Flow: flow, End: math.MaxUint32})
		var queued probe.Sending
		// A device that only lags has caught up before so many refusals.
		const lasting, most = 10, 4096
		rig.Eventually(t, stallTimeout(t), func() bool {
			queued = out.sent()
			return queued.Refusals >= lasting || queued.Next > most
		})
		if queued.Refusals < lasting {
			t.Unprovenf("%sthe target takes frames faster than the guest sends them, even if its link does not", unproven)
		}
		return crossing{after: func(vm *rig.VM, when string) {
			vm.Link.Hold(false)
			out := fromGuest(vm)
			// The guest adds no frame to a full queue, and so sends no notification. The device must go on by itself.
			next := out.sent().Next
			drained := out.advances(t, func(arrivals probe.Arrivals) bool { return arrivals.Flows[flow].Highest >= next })
			sent, arrived := out.sent(), out.arrivals().Flows[flow]
			t.Must(out.checker.Check(when+": the transmit queue drains", drained, "a frame that the guest sent since",
				fmt.Sprintf("%d frames arrived, and the guest has queued %d in all%s", arrived.Frames, sent.Next, obstacle(vm, drained, sent))))
			out.send(probe.Frames{})
			t.Must(n.checkPassing(vm, when, burst))
			if vm == source || queued.Refusals < lasting {
				return
			}
			if arrived.Lowest >= queued.Next {
				t.Unprovenf("%sthe clone sent no frame that was queued before it", unproven)
			} else {
				t.Notef("The transmit queue held at least %d frames %s.", queued.Next-arrived.Lowest, when)
			}
		}}
	})
}

// ownLink runs two clones beside their source, and has frames pass on every link.
func ownLink(t *harness.T) {
	n, source := cloneNetwork(t, 0)
	source.Stake(net1, rig.Death)
	survives := t.Description.Has(adapter.SourceSurvives)
	snapshot, inherited := source.Snapshot(rig.Capture{Unprepared: true, Last: !survives}), uint32(len(n.owners))
	running, names := []*rig.VM{snapshot.Clone(), snapshot.Clone()}, []string{"the first clone", "the second clone", "the source"}
	if survives {
		running = append(running, source)
	}
	for i, vm := range running {
		n.checkPassing(vm, names[i], burst)
	}
	t.Weigh(harness.Critical("One VM receives another's network traffic."))
	foreign := func(vm *rig.VM, arrivals probe.Arrivals) (found []string) {
		for id := inherited; int(id) < len(n.owners); id++ {
			if owner := n.owners[id]; owner != vm && arrivals.Flows[id].Frames > 0 {
				found = append(found, "those of "+names[slices.Index(running, owner)])
			}
		}
		return slices.Compact(found)
	}
	for i, vm := range running {
		harness.None(t, "other VMs' frames in "+names[i], foreign(vm, toGuest(vm).arrivals()))
	}
	for i, vm := range []*rig.VM{running[0], running[1], source} {
		harness.None(t.FromHost(), "other VMs' frames on the link of "+names[i], foreign(vm, vm.Link.Arrivals()))
	}
}
