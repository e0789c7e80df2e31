package mutants

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
	"github.com/clonecheck/clonecheck/internal/lease"
	"github.com/clonecheck/clonecheck/internal/netstream"
	"github.com/clonecheck/clonecheck/suites/internal/lan"
)

// network is the agent's NICs, with work that follows some of its calls. The embedded Network is the real one.
type network struct {
	repair.Network
	afterHold, afterRelease, afterAwait func(netlink.Link) error
	// beforeRepair returns its own undoing, which follows the repair.
	beforeRepair func(netlink.Link) (undo func() error, err error)
}

// onNIC does work, if there is any, in a guest that has a NIC.
func onNIC(work func(netlink.Link) error) error {
	name, err := lease.NIC()
	if work == nil || errors.Is(err, lease.ErrNoNIC) {
		return nil
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	return work(link)
}

func (n *network) Hold(ctx context.Context) ([]protocol.NIC, error) {
	nics, err := n.Network.Hold(ctx)
	return nics, errors.Join(err, onNIC(n.afterHold))
}

func (n *network) Release(ctx context.Context) error {
	return errors.Join(n.Network.Release(ctx), onNIC(n.afterRelease))
}

func (n *network) Repair(ctx context.Context, order []protocol.NIC) ([]protocol.NIC, error) {
	undo := func() error { return nil }
	if n.beforeRepair != nil {
		if err := onNIC(func(link netlink.Link) (err error) {
			undo, err = n.beforeRepair(link)
			return err
		}); err != nil {
			return nil, err
		}
	}
	nics, err := n.Network.Repair(ctx, order)
	return nics, errors.Join(err, undo())
}

func (n *network) Await(ctx context.Context) ([]protocol.NIC, error) {
	nics, err := n.Network.Await(ctx)
	return nics, errors.Join(err, onNIC(n.afterAwait))
}

// keeping notes what a source's NIC has, and puts it back in each clone.
func keeping[V any](list func(netlink.Link) ([]V, error), put func(netlink.Link, *V) error) func(*network) {
	return func(n *network) {
		var kept []V
		n.afterHold = func(link netlink.Link) (err error) {
			kept, err = list(link)
			return err
		}
		n.afterAwait = func(link netlink.Link) (err error) {
			for i := range kept {
				err = errors.Join(err, put(link, &kept[i]))
			}
			return err
		}
	}
}

func ipv4Addresses(link netlink.Link) ([]netlink.Addr, error) {
	return netlink.AddrList(link, netlink.FAMILY_V4)
}

// openQueue gives the qdisc that silences the NIC room for packets. The library cannot set a pfifo's limit.
func openQueue(link netlink.Link) error {
	request := nl.NewNetlinkRequest(unix.RTM_NEWQDISC, unix.NLM_F_ACK)
	request.AddData(&nl.TcMsg{Ifindex: int32(link.Attrs().Index), Parent: netlink.HANDLE_ROOT})
	request.AddData(nl.NewRtAttr(nl.TCA_OPTIONS, nl.Uint32Attr(1000)))
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// hideConnections puts both ends of the source's connections on the loopback interface. The agent spares such a connection.
func hideConnections(nic netlink.Link) (undo func() error, err error) {
	own, err := ipv4Addresses(nic)
	ends := []net.IP{lan.Router.Address.AsSlice()}
	for _, address := range own {
		ends = append(ends, address.IP)
	}
	each := func(change func(netlink.Link, *netlink.Addr) error) (err error) {
		loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}
		for _, end := range ends {
			err = errors.Join(err, change(loopback, &netlink.Addr{IPNet: netlink.NewIPNet(end)}))
		}
		return err
	}
	return func() error { return each(netlink.AddrDel) }, errors.Join(err, each(netlink.AddrAdd))
}

// editingNIC changes the NIC that the host gives a clone. One is given for the purpose if the request has none.
func editingNIC(edit func(given *protocol.NIC, source protocol.NIC)) func(*machine) {
	return restoring(func(m *machine) {
		if guest := m.saved.Guest; guest != nil && len(guest.NICs) > 0 && !m.Restore.SkipRepair {
			m.Restore.NICs = append(m.Restore.NICs, protocol.NIC{})[:1]
			edit(&m.Restore.NICs[0], guest.NICs[0])
		}
	})
}

// droppingFrames puts a relay before a clone's link, which loses the guest's frames of one kind.
func droppingFrames(kind lan.Kind) func(*machine) {
	return restoring(func(m *machine) {
		if m.Options.Link == "" {
			return
		}
		link := m.Options.Link
		listener, err := net.Listen("unix", link+"-relay")
		if err != nil {
			return // The mutant then survives, which the self-test reports.
		}
		m.Options.Link, m.onClose = listener.Addr().String(), func() { listener.Close() }
		go func() {
			if guest, err := listener.Accept(); err == nil {
				relayWithout(kind, guest, link)
			}
		}()
	})
}

func relayWithout(kind lan.Kind, guest net.Conn, path string) {
	defer guest.Close()
	link, err := net.Dial("unix", path)
	if err != nil {
		return
	}
	defer link.Close()
	go func() { _, _ = io.Copy(guest, link) }()
	frames := netstream.NewReader(guest)
	for frame, err := frames.Next(); err == nil; frame, err = frames.Next() {
		var sorter lan.Peer
		if sorter.Receive(frame); !slices.ContainsFunc(sorter.Messages(), func(m lan.Message) bool { return m.Kind == kind }) {
			_, _ = link.Write(netstream.Append(nil, frame))
		}
	}
}

// announcingSource sends a RARP request from the source's MAC on a clone's link, before the NIC connects to it.
func announcingSource(m *machine) {
	if guest := m.saved.Guest; guest != nil && len(guest.NICs) > 0 {
		if link, err := net.Dial("unix", m.Options.Link); err == nil {
			defer link.Close()
			header := slices.Concat([]byte("\xff\xff\xff\xff\xff\xff"), guest.NICs[0].MAC[:], []byte{0x80, 0x35})
			_, _ = link.Write(netstream.Append(nil, append(header, make([]byte, 46)...)))
		}
	}
}

var networkMutants = []Mutant{
	{
		ID: "given-mac-dropped", Title: "The host does not pass on a clone's MAC", Requirements: of("NET-2"), Aim: of("net/given-identity"),
		vm: editingNIC(func(given *protocol.NIC, _ protocol.NIC) { given.MAC = protocol.MAC{} }),
	},
	{
		ID: "second-address-dropped", Title: "The host passes on only a clone's first address and gateway, and no DNS server",
		Requirements: of("NET-2"), Aim: of("net/given-identity"),
		vm: editingNIC(func(given *protocol.NIC, _ protocol.NIC) {
			if len(given.Addresses) > 1 {
				given.Addresses, given.Gateways, given.DNS = given.Addresses[:1], given.Gateways[:1], nil
			}
		}),
	},
	{
		ID: "one-mac", Title: "Every clone that is given no MAC gets the same one", Requirements: of("NET-2"), Aim: of("net/default-identity"),
		vm: editingNIC(func(given *protocol.NIC, _ protocol.NIC) {
			if given.MAC.IsZero() {
				given.MAC = protocol.MAC{2, 0, 0, 0, 0, 2}
			}
		}),
	},
	{
		ID: "source-announced", Title: "The VMM announces a clone under its source's MAC, as after a migration", Requirements: of("NET-2"), Aim: of("net/given-identity"),
		vm: restoring(announcingSource),
	},
	{
		ID: "announcement-lost", Title: "A clone's announcements do not reach its link", Requirements: of("NET-2"), Aim: of("net/given-identity"),
		vm: droppingFrames(lan.Announcement),
	},
	{
		ID: "new-address-filtered", Title: "The VMM's filter drops TCP from a clone's new address", Requirements: of("NET-2"), Aim: of("net/given-identity"),
		vm: droppingFrames(lan.TCP),
	},
	{
		ID: "nic-not-silenced", Title: "A clone's kernel can send before its repair", Requirements: of("NET-2"), Aim: of("net/given-identity"),
		network: func(n *network) { n.afterHold = openQueue },
	},
	{
		ID: "connections-kept", Title: "A clone keeps its source's TCP connections", Requirements: of("NET-2"), Aim: of("net/given-identity"),
		network: func(n *network) { n.beforeRepair = hideConnections },
	},
	{
		ID: "old-address-kept", Title: "A clone keeps its source's address beside its own", Requirements: of("NET-2"), Aim: of("net/default-identity"),
		network: keeping(ipv4Addresses, netlink.AddrReplace),
	},
	{
		ID: "neighbours-kept", Title: "A clone keeps its source's ARP cache", Requirements: of("NET-2"), Aim: of("net/given-identity"),
		network: keeping(
			func(link netlink.Link) ([]netlink.Neigh, error) {
				return netlink.NeighList(link.Attrs().Index, netlink.FAMILY_V4)
			},
			func(_ netlink.Link, neighbour *netlink.Neigh) error { return netlink.NeighSet(neighbour) }),
	},
	{
		ID: "resume-loses-address", Title: "A source that carries on has lost its IPv4 address", Requirements: of("NET-2"), Aim: of("net/source-keeps-identity"),
		network: func(n *network) {
			n.afterRelease = func(link netlink.Link) error {
				addresses, err := ipv4Addresses(link)
				for i := range addresses {
					err = errors.Join(err, netlink.AddrDel(link, &addresses[i]))
				}
				return err
			}
		},
	},
}
