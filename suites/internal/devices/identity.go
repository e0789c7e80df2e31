package devices

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/lan"
	"github.com/clonecheck/clonecheck/suites/internal/proxy"
	"github.com/clonecheck/clonecheck/suites/rig"
)

const net2 = "NET-2"

var (
	impersonation = harness.Major("Switches and peers send the source's traffic to the clone, or the clone breaks the source's connections.")
	unreachable   = harness.Major("The clone does not reach its network, or is not reached at the address that the host gave it.")
	unannounced   = harness.Minor("If an address was another VM's a moment ago, peers send to that VM until their caches expire.")
	staleCache    = harness.Minor("If a neighbour has another MAC on the clone's link, the clone cannot reach it until its cache expires.")
	hangingTCP    = harness.Major("A program waits for many minutes on a connection that can never carry data again.")
	sourceCutOff  = harness.Major("Taking a snapshot costs the source its address or its connections.")
)

// givenNIC returns the nth identity that the host gives. Its addresses are none that DHCP would grant.
func givenNIC(n byte) protocol.NIC {
	v4, v6 := lan.Subnet.Addr().As4(), [16]byte{0: 0xfd, 15: 0x10 + n}
	v4[3] = 0x10 + n
	return protocol.NIC{
		MAC:       protocol.MAC{2, 0, 0, 0, 1, n},
		Addresses: []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4(v4), lan.Subnet.Bits()), netip.PrefixFrom(netip.AddrFrom16(v6), 64)},
		// These differ from a lease's, and from one identity to the next.
		Gateways: []netip.Addr{netip.AddrFrom4([4]byte{v4[0], v4[1], 0, 0x20 + n}), netip.AddrFrom16([16]byte{0: 0xfd, 15: 0x20 + n})},
		DNS:      []netip.Addr{netip.AddrFrom4([4]byte{v4[0], v4[1], 0, 0x30 + n})},
	}
}

func giving(nic protocol.NIC) adapter.RestoreRequest {
	return adapter.RestoreRequest{NICs: []protocol.NIC{nic}}
}

// listed is a list in an order that does not depend on the kernel's.
func listed[V fmt.Stringer](values []V) string {
	names := make([]string, len(values))
	for i, value := range values {
		names[i] = value.String()
	}
	slices.Sort(names)
	return fmt.Sprint(names)
}

// usable returns the addresses that work, but for the link-local ones, which the guest makes itself.
func usable(a probe.Addressing) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(a.Addresses), func(address netip.Prefix) bool {
		return address.Addr().IsLinkLocalUnicast() || slices.Contains(a.Tentative, address)
	})
}

// repairProvoked restores a clone, and holds its repair back while its source's peers call for the source.
func repairProvoked(snapshot *rig.Snapshot, source presence, request adapter.RestoreRequest) *rig.VM {
	vm, order := proxy.Begin(snapshot.Staked(net2, rig.Death), request)
	vm.Link.Put(source.calls(lan.Router)...)
	// The answers would be quick. This is also some of TCP's shortest retransmission timeouts.
	rig.Sleep(vm.T, vm.T.Patience(100*time.Millisecond)+400*time.Millisecond)
	proxy.Release(vm, order)
	if vm.Restoring.Wait() != nil {
		requireLink(snapshot)
	}
	vm.AwaitReady()
	return vm
}

// requireLink ends the case, and fails NET-1, if a clone's NIC passes no frames even without a repair.
func requireLink(snapshot *rig.Snapshot) {
	t, vm := snapshot.T, snapshot.Raw()
	rig.Ask(vm, probe.OpenNIC, rig.None)
	rig.During(t, net1, func() { t.Must((&network{t: t}).checkPassing(vm, "after a restore", burst)) })
	vm.Destroy()
}

// checkOwn checks what every clone must have done by its readiness, and returns its addressing then.
func checkOwn(vm *rig.VM, name string, source presence) probe.Addressing {
	t, own := vm.T, rig.Ask(vm, probe.ReadAddressing, rig.None)
	t.Risking(hangingTCP).Check(name+": the source's TCP connection", rig.Ask(vm, probe.ReadTCP, source.socket).Ended, "ended", describeTCP(vm, source.socket))
	harness.None(t.Risking(staleCache), name+": neighbours that only the source has heard from",
		slices.DeleteFunc(slices.Clone(own.Neighbours), func(a netip.Addr) bool { return a != bystander.Address }))
	harness.None(t.Risking(impersonation), name+": the source's addresses",
		kinds(slices.DeleteFunc(slices.Clone(own.Addresses), func(a netip.Prefix) bool { return !source.has(a.Addr()) })))

	// Frames keep their order, so once this connection works the link has seen all that came before readiness, and the
	// answers to these calls.
	vm.Link.Put(source.calls(lan.Router)...)
	socket, works := connect(vm)
	if !works {
		requireLink(vm.From)
	}
	t.Risking(unreachable).Check(name+": a new TCP connection", works, "carries data", describeTCP(vm, socket))
	heard, link := vm.Link.Peer.Messages(), t.FromHost()
	var forged []lan.Kind
	for _, message := range heard {
		if source.isSender(message.Host) && !slices.Contains(forged, message.Kind) {
			forged = append(forged, message.Kind)
		}
	}
	// Which of them come varies from run to run.
	what := name + ": frames from the source's MAC or addresses"
	link.Risking(impersonation).Concerning(what).Check(what, len(forged) == 0, "none", cmp.Or(joined(forged), "none"))
	harness.None(link.Risking(unannounced), name+": addresses that were not announced",
		kinds(slices.DeleteFunc(usable(own), func(a netip.Prefix) bool {
			return slices.Contains(heard, lan.Message{Kind: lan.Announcement, Host: lan.Host{MAC: own.MAC, Address: a.Addr()}})
		})))
	return own
}

func joined(kinds []lan.Kind) (text string) {
	for _, kind := range kinds {
		text += "; " + string(kind)
	}
	return strings.TrimPrefix(text, "; ")
}

// kinds names addresses without their values, which differ from run to run.
func kinds(addresses []netip.Prefix) (names []string) {
	for _, prefix := range addresses {
		switch address := prefix.Addr(); {
		case address.Is4():
			names = append(names, "an IPv4 one")
		case address.IsLinkLocalUnicast():
			names = append(names, "a link-local one")
		default:
			names = append(names, "an IPv6 one")
		}
	}
	return names
}

// givenIdentity gives a clone of a guest with a lease its addresses, and then a clone of that clone others.
func givenIdentity(t *harness.T) {
	snapshot, source := onlineTemplate(t)
	for i, name := range []string{"the clone", "its clone"} {
		nic := givenNIC(byte(i))
		vm := repairProvoked(snapshot, source, giving(nic))
		own, given := checkOwn(vm, name, source), t.Risking(unreachable)
		ok := harness.Equal(given, name+": its MAC", nic.MAC, own.MAC)
		ok = harness.Equal(given, name+": its addresses", listed(nic.Addresses), listed(usable(own))) && ok
		harness.Equal(given, name+": its gateways", listed(nic.Gateways), listed(own.Gateways))
		harness.Equal(given, name+": its DNS servers", listed(nic.DNS), listed(own.DNS))
		if i > 0 || !ok || !rig.CapturesClones(t) {
			return
		}
		parent := source.MAC
		source = settle(vm)
		source.parentMAC = parent
		snapshot = vm.Snapshot(rig.Capture{Last: true})
	}
}

// defaultIdentity gives two clones nothing.
func defaultIdentity(t *harness.T) {
	snapshot, source := onlineTemplate(t)
	macs, clients := []protocol.MAC{source.MAC}, []string{source.lease.Client}
	for _, name := range []string{"the first clone", "the second clone"} {
		vm := repairProvoked(snapshot, source, adapter.RestoreRequest{})
		own, lease := checkOwn(vm, name, source), vm.Link.Peer.Lease()
		t.Risking(impersonation).Check(name+": its MAC", !slices.Contains(macs, own.MAC), fmt.Sprint("none of ", macs), own.MAC)
		asked := lease.Client != "" && !slices.Contains(clients, lease.Client)
		t.FromHost().Risking(impersonation).Check(name+": the client identifier of its new lease", asked, fmt.Sprint("none of ", clients), cmp.Or(lease.Client, "it took no lease"))
		if lease.Client != "" {
			harness.Equal(t.Risking(unreachable), name+": its addresses", listed([]netip.Prefix{netip.PrefixFrom(lease.Address, lan.Subnet.Bits())}), listed(usable(own)))
		}
		macs, clients = append(macs, own.MAC), append(clients, lease.Client)
		vm.Destroy()
	}
}

// sourceKeepsIdentity prepares and resumes a guest that has a lease, and one with fixed addresses.
func sourceKeepsIdentity(t *harness.T) {
	snapshot, _ := onlineTemplate(t)
	t.Weigh(sourceCutOff)
	for i, name := range []string{"with a lease", "with fixed addresses"} {
		vm, failure := snapshot.Staked(net2, rig.Death).Attempt([]adapter.RestoreRequest{{}, giving(givenNIC(0))}[i])
		if failure != nil {
			requireLink(snapshot)
		}
		vm.AwaitReady()
		before := settle(vm)
		vm.Disconnect()
		vm.Prepare()
		vm.Pause()
		vm.Resume()
		after := rig.Ask(vm, probe.ReadAddressing, rig.None)
		describe := func(a probe.Addressing) string {
			return fmt.Sprintf("%s, %s, via %s, DNS %s", a.MAC, listed(usable(a)), listed(a.Gateways), listed(a.DNS))
		}
		kept := harness.Equal(t, name+": the MAC, addresses and routes after a resume", describe(before.Addressing), describe(after))
		vm.Link.Peer.Mute(false)
		if !t.Check(name+": the TCP connection after a resume", carriesData(vm, before.socket), "carries data", describeTCP(vm, before.socket)) && !kept {
			return
		}
		vm.Destroy()
	}
}
