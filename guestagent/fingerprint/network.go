package fingerprint

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

const interfacesDir = "/sys/class/net/"

// usualInterface leaves out a name such as enx525400123456, which is a MAC.
var usualInterface = lazy.Regexp(`^(eth|en[opsX]|wlan|ib|bond|br)\d{1,4}([a-z]\d{1,3}){0,3}$`)

// readNICs reads the interfaces that lead out of the VM. Loopback and docker0 are alike in any two.
func (t *taker) readNICs() {
	entries, err := os.ReadDir(t.root + interfacesDir)
	if errors.Is(err, fs.ErrNotExist) {
		// A kernel may have no network. Without sysfs there is no telling.
		_, err = os.Stat(t.root + "/sys/class")
	}
	if err != nil {
		t.fail(t.add(NetworkKind, strings.TrimSuffix(interfacesDir, "/")), err)
	}
	for _, entry := range entries {
		if t.hasDevice(entry.Name()) {
			t.readNIC(entry.Name())
		}
	}
}

// hasDevice also knows a bond, a bridge or a VLAN above a NIC. Linux allows no cycle among those.
func (t *taker) hasDevice(name string) bool {
	entries, _ := os.ReadDir(t.root + interfacesDir + name) // bonding_masters is a file.
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		lower, isLower := strings.CutPrefix(entry.Name(), "lower_")
		return entry.Name() == "device" || isLower && t.hasDevice(lower)
	})
}

func (t *taker) readNIC(name string) {
	items := map[string]*Item{}
	item := func(part string) *Item {
		switch {
		case items[part] != nil:
		case len(t.items) >= MaxFiles/2:
			// Thousands of VLANs would leave no room for files.
			t.fail(t.items[len(t.items)-1], errOverflow)
			return &Item{}
		case usualInterface().MatchString(name):
			items[part] = t.add(NetworkKind, name+":"+part)
		default:
			items[part] = t.addOneOf(NetworkKind, part, name+":"+part)
		}
		return items[part]
	}
	add := func(part, value string) {
		found := item(part)
		found.Values = append(found.Values, t.key.digest("address", []byte(value)))
		t.noteIdentity([]byte(value))
	}
	mac, addresses, err := t.addresses(name)
	if err != nil {
		t.fail(item("MAC"), err)
	}
	if len(mac) > 0 {
		add("MAC", mac.String())
	}
	for _, address := range addresses {
		switch network, ok := address.(*net.IPNet); {
		case !ok:
		case network.IP.To4() != nil:
			add("IPv4", network.IP.String())
		default:
			add("IPv6", network.IP.String())
		}
	}
}
