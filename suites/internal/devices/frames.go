package devices

import (
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

const (
	// lap is more frames than the usual ring has descriptors, so each must be handed back and used again.
	lap = 300
	// burst fits any ring, socket or tap.
	burst = 32
)

var corruptFrames = harness.Critical("The guest or its peers get data that was never sent, and an offloaded checksum does not catch it.")

// stallTimeout is how long a device may show no progress. One that has stalled shows none ever.
func stallTimeout(t *harness.T) time.Duration { return t.Patience(2 * time.Second) }

// network is the NICs of one case.
type network struct {
	t *harness.T
	// owners has, for each flow, the VM on whose link it was started.
	owners []*rig.VM
}

func nicGuest(rate int) rig.Guest {
	return rig.Guest{VPs: 1, Devices: []string{adapter.NIC}, Rate: rate}
}

// openNetwork brings up the NIC of a guest that has crossed no boundary, and sees it work.
func openNetwork(vm *rig.VM) *network {
	t, n := vm.T, &network{t: vm.T}
	rig.Ask(vm, probe.OpenNIC, rig.None)
	for _, way := range []direction{toGuest(vm), fromGuest(vm)} {
		if passed, account := n.pass(vm, way, burst); !passed || way.arrivals().Corrupt > 0 {
			t.Brokenf("before any pause or snapshot, frames %s do not pass: %s; %d are corrupt", way.name, account, way.arrivals().Corrupt)
		}
	}
	return n
}

// bootNetwork returns a guest whose NIC has been seen to work.
func bootNetwork(t *harness.T, rate int) (*network, *rig.VM) {
	vm := rig.Boot(t, nicGuest(rate))
	return openNetwork(vm), vm
}

// cloneNetwork is bootNetwork, but saves the boot where the target can capture a clone.
func cloneNetwork(t *harness.T, rate int) (*network, *rig.VM) {
	if !t.Description.Has(adapter.CapturesClones) {
		return bootNetwork(t, rate)
	}
	template, flows := rig.TemplateWith(t, "NIC up", nicGuest(rate), func(source *rig.VM) (rig.Capture, int) {
		return rig.Capture{Unprepared: true}, len(openNetwork(source).owners)
	})
	n, vm := &network{t, make([]*rig.VM, flows)}, template.Staked(net1, rig.Death).Raw()
	t.Must(n.checkPassing(vm, "after a restore", burst))
	return n, vm
}

func (n *network) newFlow(owner *rig.VM) uint32 {
	n.owners = append(n.owners, owner)
	return uint32(len(n.owners) - 1)
}

func (n *network) sendBurst(vm *rig.VM) { vm.Link.Send(probe.Frames{Flow: n.newFlow(vm), End: burst}) }

// direction is one way across a link.
type direction struct {
	name     string
	checker  harness.Checker
	send     func(probe.Frames)
	sent     func() probe.Sending
	arrivals func() probe.Arrivals
}

func toGuest(vm *rig.VM) direction {
	return direction{
		name: "to the guest", checker: vm.T.Checker, send: vm.Link.Send,
		sent:     func() probe.Sending { return probe.Sending{Next: vm.Link.State().Next} },
		arrivals: func() probe.Arrivals { return rig.Ask(vm, probe.FramesReceived, rig.None) },
	}
}

func fromGuest(vm *rig.VM) direction {
	return direction{
		name: "from the guest", checker: vm.T.FromHost(), arrivals: vm.Link.Arrivals,
		send: func(frames probe.Frames) { rig.Ask(vm, probe.SendFrames, frames) },
		sent: func() probe.Sending { return rig.Ask(vm, probe.FramesSent, rig.None) },
	}
}

// advances waits for done, for as long as intact frames of any flow keep arriving.
func (way direction) advances(t *harness.T, done func(probe.Arrivals) bool) (finished bool) {
	for seen := 0; !finished; {
		if !rig.Eventually(t, stallTimeout(t), func() bool {
			arrivals, before := way.arrivals(), seen
			seen = 0
			for _, flow := range arrivals.Flows {
				// A frame that comes again and again is no progress.
				seen += int(flow.Highest) + 1
			}
			finished = done(arrivals)
			return finished || seen > before
		}) {
			break
		}
	}
	return finished
}

// pass sends a new flow until enough of it has arrived. Ethernet may drop frames, so it makes up for those that are
// missing. Nothing goes the other way meanwhile, which could wake a stalled queue.
func (n *network) pass(vm *rig.VM, way direction, enough int) (passed bool, account string) {
	order, arrived := probe.Frames{Flow: n.newFlow(vm)}, 0
	var lastNews time.Time
	passed = way.advances(n.t, func(arrivals probe.Arrivals) bool {
		if frames := arrivals.Flows[order.Flow].Frames; frames > arrived {
			arrived, lastNews = frames, time.Now()
		}
		quiet := time.Since(lastNews) > n.t.Patience(50*time.Millisecond)
		if arrived < enough && quiet && (order.End == 0 || way.sent().Next == order.End) {
			order.First, order.End = order.End, order.End+uint32(enough-arrived)
			way.send(order)
			lastNews = time.Now()
		}
		return arrived >= enough
	})
	sent := way.sent()
	way.send(probe.Frames{})
	return passed, fmt.Sprintf("%d arrived of %d sent%s", arrived, sent.Next, obstacle(vm, passed, sent))
}

// obstacle adds what is known of a stall.
func obstacle(vm *rig.VM, passed bool, sent probe.Sending) string {
	switch link := vm.Link.State(); {
	case passed:
		return ""
	case !link.Connected:
		return "; the target never connected to the VM's link"
	case link.OutOfStep:
		return "; the target sent something other than a frame"
	case sent.Error != "":
		return "; the guest cannot send: " + sent.Error
	case sent.Refusals > 0:
		return "; the guest's transmit queue is full"
	}
	return ""
}

// checkPassing checks that intact frames pass each way.
func (n *network) checkPassing(vm *rig.VM, when string, enough int) (passed bool) {
	passed = true
	for _, way := range []direction{toGuest(vm), fromGuest(vm)} {
		flowing, account := n.pass(vm, way, enough)
		passed = way.checker.Check(fmt.Sprintf("%s: frames %s", when, way.name), flowing, fmt.Sprint(enough, " arrive"), account) && passed
		arrivals, observed := way.arrivals(), "none"
		if arrivals.Corrupt > 0 {
			observed = fmt.Sprintf("%d; %s", arrivals.Corrupt, arrivals.FirstCorrupt)
		}
		passed = harness.Equal(way.checker.Risking(corruptFrames), fmt.Sprintf("%s: corrupt frames %s", when, way.name), "none", observed) && passed
	}
	return passed
}
