package scan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/vishvananda/netlink"
)

func TestOnlyLinksThatLeadOutCount(t *testing.T) {
	link := func(name string, index, master, parent int) netlink.LinkAttrs {
		return netlink.LinkAttrs{Name: name, Index: index, MasterIndex: master, ParentIndex: parent, EncapType: "ether"}
	}
	var names []string
	for _, outward := range outwardLinks([]netlink.Link{
		&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo", Index: 1, EncapType: "loopback"}},
		&netlink.Vlan{LinkAttrs: link("br0.7", 6, 0, 3)},
		&netlink.Bridge{LinkAttrs: link("br0", 3, 0, 0)},
		&netlink.Device{LinkAttrs: link("eth0", 2, 3, 0)},
		&netlink.Bridge{LinkAttrs: link("docker0", 4, 0, 0)},
		&netlink.Veth{LinkAttrs: link("veth1", 5, 4, 2)},
	}) {
		names = append(names, outward.Attrs().Name)
	}
	assert.ElementsMatch(t, []string{"eth0", "br0", "br0.7"}, names)
}
