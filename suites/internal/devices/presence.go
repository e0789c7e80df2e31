package devices

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/lan"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// bystander is a host that speaks only on a source's link.
var bystander = lan.Host{MAC: protocol.MAC{2, 0, 0, 0, 0, 0xfd}, Address: lan.Router.Address.Next()}

// presence is what a source has on its link at the boundary.
type presence struct {
	probe.Addressing
	lease lan.Lease
	// parentMAC is that of the source's own source, which its device may still have.
	parentMAC protocol.MAC
	// socket is a connection to lan.Sink with data that is not acknowledged, which the kernel therefore sends again.
	socket probe.TCPSocket
}

func (p presence) has(address netip.Addr) bool {
	return slices.ContainsFunc(p.Addresses, func(own netip.Prefix) bool { return own.Addr() == address })
}

func (p presence) isSender(sender lan.Host) bool {
	return sender.MAC == p.MAC || sender.MAC == p.parentMAC && !sender.MAC.IsZero() || p.has(sender.Address)
}

// calls returns frames that the source's kernel answers by itself.
func (p presence) calls(from lan.Host) (frames [][]byte) {
	for _, prefix := range p.Addresses {
		if frames = append(frames, lan.Solicit(from, prefix.Addr())); prefix.Addr().Is4() {
			frames = append(frames, lan.Knock(lan.Host{MAC: p.MAC, Address: prefix.Addr()}))
		}
	}
	return frames
}

// networkTimeout is several times the longest of the kernel's own waits here: duplicate address detection, a second
// ARP request, and a retransmission that has backed off.
func networkTimeout(t *harness.T) time.Duration { return 6*time.Second + stallTimeout(t) }

func connect(vm *rig.VM) (socket probe.TCPSocket, works bool) {
	socket = rig.Ask(vm, probe.ConnectTCP, lan.Sink)
	return socket, rig.Eventually(vm.T, networkTimeout(vm.T), func() bool {
		state := rig.Ask(vm, probe.ReadTCP, socket)
		return state.Established || state.Ended
	}) && carriesData(vm, socket)
}

func carriesData(vm *rig.VM, socket probe.TCPSocket) bool {
	rig.Ask(vm, probe.WriteTCP, socket)
	var state probe.TCPState
	return rig.Eventually(vm.T, networkTimeout(vm.T), func() bool {
		state = rig.Ask(vm, probe.ReadTCP, socket)
		return state.Ended || state.Unacknowledged == 0
	}) && state.Established
}

func describeTCP(vm *rig.VM, socket probe.TCPSocket) string {
	switch state := rig.Ask(vm, probe.ReadTCP, socket); {
	case state.Ended:
		return "ended"
	case state.Established:
		return fmt.Sprintf("established, with %d bytes unacknowledged", state.Unacknowledged)
	}
	return "opening or closing"
}

// settle gives a guest that has its addresses a connection and a neighbour, and sees that it answers for each address.
// It leaves the link's peer muted. A clone that cannot do so fails NET-2, and a guest that was only booted is an error.
func settle(vm *rig.VM) (p presence) {
	t := vm.T
	need := func(what string, held bool, observed any) {
		if !held && vm.From == nil {
			t.Brokenf("before any pause or snapshot, the guest is not on its network: %s: %v", what, observed)
		} else if !held {
			requireLink(vm.From)
			t.Must(t.Risking(unreachable).Check("a clone that is to be a source: "+what, false, "success", observed))
		}
	}
	need("duplicate address detection", rig.Eventually(t, networkTimeout(t), func() bool {
		p.Addressing = rig.Ask(vm, probe.ReadAddressing, rig.None)
		return len(p.Tentative) == 0
	}), "it does not end")
	vm.Link.Put(p.calls(bystander)...)
	var works bool
	p.socket, works = connect(vm)
	need("a TCP connection", works, describeTCP(vm, p.socket))
	heard := vm.Link.Peer.Messages()
	for _, prefix := range p.Addresses {
		need("an answer for each address", slices.Contains(heard, lan.Message{Kind: lan.Answer, Host: lan.Host{MAC: p.MAC, Address: prefix.Addr()}}), heard)
	}
	neighbours := rig.Ask(vm, probe.ReadAddressing, rig.None).Neighbours
	need("learning a neighbour", slices.Contains(neighbours, bystander.Address), neighbours)
	p.lease = vm.Link.Peer.Lease()
	vm.Link.Peer.Mute(true)
	rig.Ask(vm, probe.WriteTCP, p.socket)
	return p
}

// onlineTemplate returns the snapshot of a guest that has a lease, and what it had on its link.
func onlineTemplate(t *harness.T) (*rig.Snapshot, presence) {
	type readings struct {
		presence
		declared []protocol.Step
	}
	guest := rig.Guest{VPs: 1, Proxied: true, Devices: []string{adapter.NIC}}
	snapshot, source := rig.TemplateWith(t, "online", guest, func(source *rig.VM) (rig.Capture, readings) {
		rig.Ask(source, probe.TakeLease, rig.None)
		p := settle(source)
		source.Prepare()
		return rig.Capture{}, readings{p, rig.Ask(source, probe.ProxyDeclared, rig.None)}
	})
	if !slices.Contains(source.declared, protocol.StepNetwork) {
		t.Unsupportedf(reports.LacksFeature, "the guest's agent does not declare the step %q", protocol.StepNetwork)
	}
	return snapshot, source.presence
}
