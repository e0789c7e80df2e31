package guestagent

import (
	"context"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
)

var (
	sourceMAC, drawnMAC, givenMAC = protocol.MAC{2, 1}, protocol.MAC{2, 2}, protocol.MAC{2, 3}

	leased = netip.MustParsePrefix("10.0.0.99/24")
)

// network is a repair.Network that writes its calls down in a machine.
type network struct {
	m    *machine
	nics []protocol.NIC
	// forgetful names the call that loses what the order gave.
	forgetful string
}

// withNICs gives a machine's agent a network.
func withNICs(m *machine, names ...string) *network {
	n := &network{m: m}
	for _, name := range names {
		n.nics = append(n.nics, protocol.NIC{Name: name, MAC: sourceMAC})
	}
	m.network = n
	return n
}

func (n *network) Plan(context.Context) error    { return n.m.do("net plan", nil) }
func (n *network) Release(context.Context) error { return n.m.do("net release", nil) }
func (n *network) Commit(context.Context) error  { return n.m.do("net commit", nil) }

func (n *network) Hold(context.Context) ([]protocol.NIC, error) {
	return n.nics, n.m.do("net hold", nil)
}

func (n *network) Repair(ctx context.Context, order []protocol.NIC) ([]protocol.NIC, error) {
	repair.Note(ctx, protocol.StepNetwork, "a key stays")
	for i, nic := range n.nics {
		n.nics[i].MAC = drawnMAC
		if at := slices.IndexFunc(order, func(given protocol.NIC) bool { return given.Name == nic.Name }); at >= 0 && n.forgetful != "repair" {
			n.nics[i] = order[at]
		}
	}
	return n.nics, n.m.do("net repair", nil)
}

func (n *network) Await(context.Context) ([]protocol.NIC, error) {
	time.Sleep(time.Millisecond)
	for i, nic := range n.nics {
		if len(nic.Addresses) == 0 || n.forgetful == "await" {
			n.nics[i].Addresses = []netip.Prefix{leased}
		}
	}
	return n.nics, n.m.do("net await", nil)
}

func networkOrder() protocol.Order {
	order := fullOrder()
	order.VPs = 2
	order.NICs = []protocol.NIC{{Name: "eth1", MAC: givenMAC, Addresses: []netip.Prefix{netip.MustParsePrefix("fd00::7/64")}}}
	order.Data = protocol.Data{"token": []byte("hunter2")}
	return order
}

func TestTheNetworkIsRepairedAfterTheRekeyAndIsReadyBeforeTheWorkload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine()
		withNICs(m, "eth0", "eth1")
		host, declared := clone(t, m)
		assert.Equal(t, []protocol.NIC{{Name: "eth0", MAC: sourceMAC}, {Name: "eth1", MAC: sourceMAC}}, declared.NICs)
		c := protocol.Clone{Host: host, Guest: declared, Order: networkOrder()}
		require.NoError(t, c.Repair(t.Context()))
		require.NoError(t, c.Commit(t.Context()))
		assert.Equal(t, []string{
			"id", "reseed", "clock", "identity", "entropy", "rekey", "vp 1", "online", "net repair", "post-restore a", "post-restore b",
			"kill", "net commit", "thaw", "start", "net await", "workload",
		}, m.takeCalls())
		assert.Equal(t, []protocol.NIC{{Name: "eth0", MAC: drawnMAC}, c.Order.NICs[0]}, m.event.NICs)
		assert.Equal(t, "hunter2", m.token)
		assert.Equal(t, make([]byte, 7), m.event.Data["token"], "the agent still has the data")
		assert.Equal(t, []protocol.NIC{{Name: "eth0", MAC: drawnMAC, Addresses: []netip.Prefix{leased}}, c.Order.NICs[0]}, c.NICs())
		assert.Contains(t, c.Ready.Times, protocol.Span{Part: "addresses", Microseconds: 1000})
		assert.Equal(t, []string{"a key stays"}, c.Ack.Steps[5].Notes)

		ready := c.NICs()
		require.NoError(t, c.Commit(t.Context()))
		assert.Equal(t, ready, c.NICs())
		assert.Empty(t, c.Ready.Times, "a repeated commit did none of that work")
	})
}

func TestASourceGetsItsNetworkBackBeforeItsThaw(t *testing.T) {
	m := newMachine()
	withNICs(m, "eth0")
	host := connect(t, m)
	_, err := host.Prepare(t.Context(), "P")
	require.NoError(t, err)
	require.NoError(t, host.Resume(t.Context(), "P"))
	assert.Equal(t, []string{"pre-snapshot a", "net plan", "freeze", "online", "net hold", "id", "clock", "net release", "thaw"}, m.takeCalls()[4:13])

	for _, failing := range []string{"net plan", "net hold"} {
		m.with(func() { m.failing = failing })
		_, err = host.Prepare(t.Context(), failing)
		refused(t, err, protocol.StateRunning)
		assert.Contains(t, m.takeCalls(), "net release")
	}
}

func TestACloneWhoseNetworkFailsIsNeverReady(t *testing.T) {
	for want, fault := range map[string]func(*network){
		`step "network" failed: injected`:  func(n *network) { n.m.failing = "net repair" },
		`step "network" failed: .* MAC`:    func(n *network) { n.forgetful = "repair" },
		`"commit": injected`:               func(n *network) { n.m.failing = "net commit" },
		"for the network: injected":        func(n *network) { n.m.failing = "net await" },
		"network: .*lacks the address fd0": func(n *network) { n.forgetful = "await" },
	} {
		m := newMachine()
		n := withNICs(m, "eth1")
		host, declared := clone(t, m)
		m.with(func() { fault(n) })
		c := protocol.Clone{Host: host, Guest: declared, Order: networkOrder()}
		err := c.Repair(t.Context())
		if err == nil {
			err = c.Commit(t.Context())
		}
		require.Error(t, err, want)
		assert.Regexp(t, want, err.Error())
		assert.True(t, m.isFrozen(), want)
		assert.NotContains(t, m.takeCalls(), "workload", want)
	}
}

func TestTheAgentRefusesABadOrderBeforeItChangesAnything(t *testing.T) {
	for want, test := range map[string]struct {
		names   []string
		request protocol.Message
	}{
		"no NIC \"eth9\"":  {[]string{"eth0"}, protocol.Message{NICs: []protocol.NIC{{Name: "eth9"}}}},
		"name the one":     {[]string{"eth0", "eth1"}, protocol.Message{NICs: []protocol.NIC{{MAC: givenMAC}}}},
		"guest has no NIC": {nil, protocol.Message{NICs: []protocol.NIC{{MAC: givenMAC}}}},
		"multicast":        {[]string{"eth0"}, protocol.Message{NICs: []protocol.NIC{{MAC: protocol.MAC{1}}}}},
		"a key":            {nil, protocol.Message{Data: protocol.Data{"../x": nil}}},
	} {
		m := newMachine()
		withNICs(m, test.names...)
		agent := newAgent(m)
		agent.handle(protocol.Message{Type: protocol.Prepare, Transaction: "P"})
		m.id, m.calls = cloneID, nil
		request := test.request
		request.Type, request.Transaction, request.Prepare, request.WallClockNS = protocol.Repair, "R", "P", 1
		reply := agent.handle(request)
		assert.Contains(t, reply.Error, want)
		assert.Equal(t, []any{protocol.StateClone, []string{"id"}}, []any{reply.State, m.calls}, want)
	}
}

func TestAnEarlierRepairStandsOnlyForItsOwnNICsAndData(t *testing.T) {
	m := newMachine()
	withNICs(m, "eth0", "eth1")
	host, declared := clone(t, m)
	_, err := host.Repair(t.Context(), declared, networkOrder())
	require.NoError(t, err)
	for want, change := range map[string]func(*protocol.Order){
		"":                  func(*protocol.Order) {},
		"has the MAC":       func(o *protocol.Order) { o.NICs[0].MAC[5]++ },
		"lacks the address": func(o *protocol.Order) { o.NICs[0].Addresses[0] = leased },
		"not get this data": func(o *protocol.Order) { o.Data["token"][0]++ },
		"hooks did not get": func(o *protocol.Order) { o.Data["more"] = nil },
	} {
		order := networkOrder()
		change(&order)
		_, err = host.Repair(t.Context(), declared, order)
		if _, err = refused(t, err, protocol.StateRepaired).Earlier.Accept(declared, order); want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}
