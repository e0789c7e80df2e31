package fingerprint

import "net"

// Fake is a guest in a folder.
type Fake struct {
	Root   string
	Mounts map[string]bool
	// Addresses has a MAC and then prefixes for each interface.
	Addresses map[string][]string
}

func (f Fake) Take(plan Plan, key *Key) (*Fingerprint, error) {
	addresses := func(name string) (mac net.HardwareAddr, list []net.Addr, err error) {
		for _, prefix := range f.Addresses[name][1:] {
			ip, network, _ := net.ParseCIDR(prefix)
			list = append(list, &net.IPNet{IP: ip, Mask: network.Mask})
		}
		mac, err = net.ParseMAC(f.Addresses[name][0])
		return mac, list, err
	}
	return take(guest{root: f.Root, mounts: f.Mounts, addresses: addresses, spareTimes: func() {}}, plan, key)
}

var LocalMounts = localMounts
