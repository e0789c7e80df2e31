package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/process"
)

// gate is what keeps a NIC silent from the prepare on. A clone's kernel runs before its repair, and would retransmit and
// answer as its source.
type gate int

const (
	open gate = iota
	// emptyQueue is a root qdisc with room for no packet. No address or route changes, so no network manager notices, and TCP
	// takes the drops for local congestion, which it does not hold against the peer.
	emptyQueue
	// linkDown is for a kernel without CONFIG_NET_SCHED, and for a NIC with a qdisc of the user's, which a new root would destroy.
	linkDown
)

const gateHandle = 0xc10e << 16

// carrierTimeout is long for a virtual NIC, which has its carrier at once if it is connected at all.
const carrierTimeout = 10 * time.Second

// ownQdiscs returns the qdiscs that the kernel did not attach by default.
func ownQdiscs(link netlink.Link) ([]netlink.Qdisc, error) {
	qdiscs, err := dump(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(link) })
	return slices.DeleteFunc(qdiscs, func(qdisc netlink.Qdisc) bool { return qdisc.Attrs().Handle == netlink.HANDLE_NONE }), err
}

func (p *port) silence() error {
	if !p.active || p.gate != open {
		return nil
	}
	qdiscs, err := ownQdiscs(p.nic())
	if err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("listing its qdiscs: %w", err)
	}
	if err != nil || slices.ContainsFunc(qdiscs, func(qdisc netlink.Qdisc) bool { return qdisc.Attrs().Parent != netlink.HANDLE_INGRESS }) {
		p.gate = linkDown
		return netlink.LinkSetDown(p.nic())
	}
	// The library cannot give a pfifo its limit.
	request := nl.NewNetlinkRequest(unix.RTM_NEWQDISC, unix.NLM_F_CREATE|unix.NLM_F_EXCL|unix.NLM_F_ACK)
	request.AddData(&nl.TcMsg{Ifindex: int32(p.nic().Attrs().Index), Handle: gateHandle, Parent: netlink.HANDLE_ROOT})
	request.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("pfifo")))
	request.AddData(nl.NewRtAttr(nl.TCA_OPTIONS, nl.Uint32Attr(0)))
	if _, err := request.Execute(unix.NETLINK_ROUTE, 0); err != nil {
		return fmt.Errorf("adding the qdisc `pfifo limit 0`: %w", err)
	}
	p.gate = emptyQueue
	return nil
}

// removeQueue has the kernel attach its default qdisc again.
func (p *port) removeQueue() error {
	if p.gate != emptyQueue {
		return nil
	}
	root := netlink.QdiscAttrs{LinkIndex: p.nic().Attrs().Index, Handle: gateHandle, Parent: netlink.HANDLE_ROOT}
	if err := netlink.QdiscDel(&netlink.GenericQdisc{QdiscAttrs: root, QdiscType: "pfifo"}); err != nil {
		return fmt.Errorf("removing the qdisc that silenced it: %w", err)
	}
	p.gate = open
	return nil
}

// resume opens a source's gate.
func (p *port) resume(ctx context.Context) error {
	if p.gate != linkDown {
		return p.removeQueue()
	}
	if err := p.raise(ctx); err != nil {
		return err
	}
	for _, address := range p.saved.addresses {
		if err := addAddress(p.top(), address, false); err != nil {
			return err
		}
	}
	lost, err := addRoutes(slices.DeleteFunc(p.saved.routes, func(route netlink.Route) bool { return isAutomatic(route, p.saved.addresses) }))
	if len(lost) > 0 {
		err = fmt.Errorf("its route to %s could not be added again", lost[0].Dst)
	}
	return errors.Join(err, p.saved.addNeighbours())
}

// staysUp says whether taking the NIC down could hang the kernel. A VMM has a restored NIC announce itself, which takes the RTNL
// lock in virtnet_config_changed_work. In Linux 6.12, virtnet_close holds that lock while it waits for the work.
func (p *port) staysUp() bool { return p.gate == emptyQueue && p.device.announces }

// strip leaves a clone's port with no routes, and with only the IPv4 addresses that it keeps. Its new MAC will flush its neighbours.
func (p *port) strip() error {
	if !p.active {
		return nil
	}
	for i, link := range slices.Backward(p.links) {
		if i == 0 && p.staysUp() {
			for _, link := range append([]netlink.Link{link}, p.stacked...) {
				p.enableIPv6 = append(p.enableIPv6, override("ipv6/conf/"+link.Attrs().Name+"/disable_ipv6", "1"))
			}
		} else if err := netlink.LinkSetDown(link); err != nil {
			return fmt.Errorf("taking %s down: %w", link.Attrs().Name, err)
		}
	}
	if p.leader != nil {
		return nil
	}
	// A client that is not held may have changed them since the prepare.
	now, err := readState(p.top())
	for _, route := range slices.Backward(now.routes) {
		if route.Protocol != unix.RTPROT_KERNEL && route.MultiPath == nil {
			route.Flags &= unix.RTNH_F_ONLINK
			err = errors.Join(err, netlink.RouteDel(&route))
		}
	}
	for _, address := range slices.Backward(now.addresses) {
		if !contains(p.kept, addrOf(address.IP)) {
			err = errors.Join(err, netlink.AddrDel(p.top(), &address))
		}
	}
	return err
}

// raise returns once the port can send, and has the link-local address that the kernel gives it.
func (p *port) raise(ctx context.Context) error {
	if !p.active {
		return nil
	}
	// That address comes from a MAC or a secret that is this VM's own, so it need not wait for duplicate address detection.
	defer override("ipv6/conf/"+p.top().Attrs().Name+"/accept_dad", "0")()
	if err := p.removeQueue(); err != nil {
		return err
	}
	for _, enable := range slices.Backward(p.enableIPv6) {
		enable()
	}
	p.enableIPv6 = nil
	for _, link := range p.links {
		if err := netlink.LinkSetUp(link); err != nil {
			return fmt.Errorf("bringing %s up: %w", link.Attrs().Name, err)
		}
	}
	// A NIC that the source had unplugged may stay so.
	if p.gate = open; p.nic().Attrs().Flags&(net.FlagUp|net.FlagRunning) == net.FlagUp {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, carrierTimeout)
	defer cancel()
	if err := process.Await(ctx, func() bool {
		now, err := netlink.LinkByIndex(p.nic().Attrs().Index)
		return err != nil || now.Attrs().Flags&net.FlagRunning != 0
	}); err != nil {
		return fmt.Errorf("it has no carrier: %w", err)
	}
	return p.await(ctx, func(now state) string {
		if slices.ContainsFunc(now.addresses, func(address netlink.Addr) bool { return isLinkLocal6(address) && isTentative(address) }) {
			return "a usable link-local address"
		}
		return ""
	})
}
