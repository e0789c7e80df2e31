package scan

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
)

// The names of a guest's values on its links.
const (
	MAC          = "MAC address"
	IPv4Address  = "IPv4 address"
	IPv6Address  = "IPv6 address"
	FastOpenKey  = "TCP Fast Open key"
	StableSecret = "IPv6 stable_secret"
)

// ReadNetwork visits each value of the caller's network namespace. An IP address has 16 bytes.
func ReadNetwork(add func(name string, value []byte)) (denied error) {
	addSecret := func(name, sysctl string) {
		// One that is not set cannot be read, or reads as zeros.
		text, err := os.ReadFile("/proc/sys/net/" + sysctl)
		if errors.Is(err, fs.ErrPermission) {
			denied = err
		}
		if len(strings.Trim(string(text), "0-:,\n")) > 0 {
			add(name, text)
		}
	}
	links, err := netlink.LinkList()
	if err != nil {
		return fmt.Errorf("listing the network interfaces: %w", err)
	}
	for _, link := range outwardLinks(links) {
		addresses, err := netlink.AddrList(link, netlink.FAMILY_ALL)
		if err != nil {
			return fmt.Errorf("listing the network addresses: %w", err)
		}
		if mac := link.Attrs().HardwareAddr; len(mac) > 0 {
			add(MAC, mac)
		}
		addSecret(StableSecret, "ipv6/conf/"+link.Attrs().Name+"/stable_secret")
		for _, address := range addresses {
			if address.IP.To4() != nil {
				add(IPv4Address, address.IP.To16())
			} else {
				add(IPv6Address, address.IP)
			}
		}
	}
	addSecret(FastOpenKey, "ipv4/tcp_fastopen_key")
	return denied
}

// outwardLinks returns the NICs, and the bridges, bonds and VLANs on top of them. What stays inside the guest, as a
// bridge for containers does, may be the same in every clone.
func outwardLinks(all []netlink.Link) (outward []netlink.Link) {
	for found := -1; found < len(outward); {
		found = len(outward)
		for _, link := range all {
			attrs := link.Attrs()
			onTop := slices.ContainsFunc(outward, func(lower netlink.Link) bool {
				// The parent of a veth is its peer, in another namespace.
				return lower.Attrs().MasterIndex == attrs.Index || lower.Attrs().Index == attrs.ParentIndex && link.Type() != "veth"
			})
			if (onTop || link.Type() == "device" && attrs.EncapType == "ether") && !slices.Contains(outward, link) {
				outward = append(outward, link)
			}
		}
	}
	return outward
}
