// Package lease gives the NIC of a guest without a DHCP client an IPv4 address.
package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/vishvananda/netlink"
)

// ErrNoNIC is the error of a guest that has no interface with hardware behind it.
var ErrNoNIC = errors.New("the guest has no NIC; its kernel needs CONFIG_VIRTIO_NET")

// NIC returns the name of the guest's first NIC.
func NIC() (string, error) {
	devices, _ := filepath.Glob("/sys/class/net/*/device") // The pattern is valid.
	if len(devices) == 0 {
		return "", ErrNoNIC
	}
	return filepath.Base(filepath.Dir(devices[0])), nil
}

// Take brings the NIC up, and sets the address, the default route and /etc/resolv.conf from a lease. Nothing renews it.
func Take() error {
	name, err := NIC()
	if err != nil {
		return err
	}
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return fmt.Errorf("bringing %s up: %w", name, err)
	}
	// nclient4 spins until the kernel's generator is initialised, and only a draw that blocks hastens that.
	rand.Read(make([]byte, 1))
	// The first requests are lost if the carrier is late. The wait doubles with each attempt.
	client, err := nclient4.New(name, nclient4.WithTimeout(250*time.Millisecond), nclient4.WithRetry(7))
	if err != nil {
		return fmt.Errorf("asking DHCP on %s, for which the kernel needs CONFIG_PACKET: %w", name, err)
	}
	defer client.Close()
	granted, err := client.Request(context.Background())
	if err != nil {
		return fmt.Errorf("asking DHCP on %s: %w", name, err)
	}
	ack := granted.ACK
	// A lifetime is what marks an address as leased.
	seconds := int(ack.IPAddressLeaseTime(time.Hour).Seconds())
	err = netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: ack.YourIPAddr, Mask: ack.SubnetMask()}, ValidLft: seconds, PreferedLft: seconds})
	if routers := ack.Router(); err == nil && len(routers) > 0 {
		err = netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: routers[0]})
	}
	if err != nil {
		return fmt.Errorf("giving %s its lease: %w", name, err)
	}
	var resolver []byte
	for _, server := range ack.DNS() {
		resolver = fmt.Appendf(resolver, "nameserver %s\n", server)
	}
	return os.WriteFile("/etc/resolv.conf", resolver, 0o644)
}
