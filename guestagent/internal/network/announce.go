package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/mdlayher/packet"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// probeTime is the least that a clone waits for another machine to claim its static address. RFC 5227's seconds are for
// physical links.
const probeTime = 100 * time.Millisecond

// arpStart is the header of an ARP packet for IPv4 over Ethernet, up to its operation. See RFC 826.
const arpStart = "\x00\x01\x08\x00\x06\x04"

func arpRequest(mac net.HardwareAddr, sender, target netip.Addr) []byte {
	return slices.Concat([]byte(arpStart+"\x00\x01"), mac, sender.AsSlice(), make([]byte, len(mac)), target.AsSlice())
}

// arpSender returns zero values for any other packet.
func arpSender(message []byte) (net.HardwareAddr, netip.Addr) {
	if len(message) < 28 || string(message[:len(arpStart)]) != arpStart {
		return nil, netip.Addr{}
	}
	return message[8:14], addrOf(message[14:18])
}

func broadcast(conn *packet.Conn, message []byte) error {
	_, err := conn.WriteTo(message, &packet.Addr{HardwareAddr: net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}})
	return err
}

// announce updates the caches of switches and neighbours, with an ARP announcement or an unsolicited advertisement.
func (p *port) announce(addresses []netlink.Addr) error {
	if len(addresses) == 0 {
		return nil
	}
	conn, err := listen(p.top(), unix.ETH_P_ARP, nil)
	if err != nil {
		return err
	}
	defer closeSoon(conn)
	for _, address := range addresses {
		ip := addrOf(address.IP)
		if ip.Is4() {
			err = broadcast(conn, arpRequest(p.mac(), ip, ip))
		} else {
			err = p.advertise(ip)
		}
		// A port without a carrier has nobody to tell.
		if err != nil && !errors.Is(err, unix.ENOBUFS) && !errors.Is(err, unix.ENETUNREACH) && !errors.Is(err, unix.EADDRNOTAVAIL) {
			return fmt.Errorf("announcing %s: %w", ip, err)
		}
	}
	return nil
}

// advertise follows section 7.2.6 of RFC 4861. The kernel adds the checksum.
func (p *port) advertise(address netip.Addr) error {
	const advertisement, router, override, targetOption, hops = 136, 0x80, 0x20, 2, 255
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	flags := byte(override)
	if forwards, _ := readSysctl("ipv6/conf/" + p.top().Attrs().Name + "/forwarding"); forwards == "1" {
		flags |= router
	}
	message := slices.Concat([]byte{advertisement, 0, 0, 0, flags, 0, 0, 0}, address.AsSlice(), []byte{targetOption, 1}, p.mac())
	zone := uint32(p.top().Attrs().Index)
	if err := errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, hops),
		unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_LOOP, 0),
		unix.Bind(fd, &unix.SockaddrInet6{Addr: address.As16(), ZoneId: zone}),
	); err != nil {
		return err
	}
	return unix.Sendto(fd, message, 0, &unix.SockaddrInet6{Addr: netip.IPv6LinkLocalAllNodes().As16(), ZoneId: zone})
}

// addKept has the kernel ask whether another machine has an IPv6 address that the clone keeps, and waits for the answer.
func (p *port) addKept(ctx context.Context) error {
	// Without a carrier the kernel would never finish.
	detect := p.nic().Attrs().Flags&net.FlagRunning != 0 && slices.ContainsFunc(p.kept, func(address netlink.Addr) bool { return !is4(address) })
	if name := p.top().Attrs().Name; detect {
		defer override("ipv6/conf/"+name+"/router_solicitation_delay", "0")()
		defer override("ipv6/neigh/"+name+"/retrans_time_ms", strconv.FormatInt(probeTime.Milliseconds(), 10))()
	}
	for _, address := range p.kept {
		if err := addAddress(p.top(), address, detect); err != nil {
			return err
		}
	}
	if !detect {
		return nil
	}
	return p.await(ctx, func(now state) string {
		for _, address := range now.addresses {
			if contains(p.kept, addrOf(address.IP)) && isTentative(address) && !isDuplicate(address) {
				return "the use of " + address.IP.String()
			}
		}
		return ""
	})
}

// probeKept asks whether another machine has an IPv4 address that the clone keeps. Such a probe changes no cache.
func (p *port) probeKept() (err error) {
	if !slices.ContainsFunc(p.kept, is4) {
		return nil
	}
	if p.probe, err = listen(p.top(), unix.ETH_P_ARP, nil); err != nil {
		return err
	}
	for _, address := range p.kept {
		if is4(address) {
			if err := broadcast(p.probe, arpRequest(p.mac(), netip.IPv4Unspecified(), addrOf(address.IP))); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return fmt.Errorf("probing for %s: %w", address.IP, err)
			}
		}
	}
	p.probed = time.Now()
	return nil
}

// claim announces all of the port's addresses, unless another machine has answered for one.
func (p *port) claim() error {
	if !p.owns() {
		return nil
	}
	now, err := readState(p.top())
	if err != nil {
		return err
	}
	for _, address := range now.addresses {
		if isDuplicate(address) && contains(p.kept, addrOf(address.IP)) {
			return fmt.Errorf("it has the source's address %s, and so has another machine on its link: give the clone another", address.IP)
		}
	}
	if p.probe != nil {
		defer closeSoon(p.probe)
		// A read after its deadline would not even return what has arrived.
		if err := p.probe.SetReadDeadline(time.Now().Add(max(time.Until(p.probed.Add(probeTime)), probeTime/20))); err != nil {
			return err
		}
		for buffer := make([]byte, 64); ; {
			n, _, err := p.probe.ReadFrom(buffer)
			if err != nil {
				break
			}
			if mac, sender := arpSender(buffer[:n]); contains(p.kept, sender) && contains(now.addresses, sender) {
				return fmt.Errorf("it has the source's address %s, and so has %s on its link: give the clone another", sender, mac)
			}
		}
	}
	return p.announce(slices.DeleteFunc(now.addresses, isTentative))
}
