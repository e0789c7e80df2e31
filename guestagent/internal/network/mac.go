package network

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/linux"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// readIdentity returns all that the host can have made different in this VM.
func (g *Guest) readIdentity() string {
	generation, _ := g.generation() // The guest may have no device.
	name, _ := os.Hostname()
	machineID, _ := os.ReadFile("/etc/machine-id")
	bootID, _ := os.ReadFile(linux.Cover(linux.BootIDFile))
	return fmt.Sprintf("%s %q %q %q", generation, name, machineID, bootID)
}

// makeMAC returns a locally administered unicast address.
func makeMAC(identity, name string) net.HardwareAddr {
	sum := sha256.Sum256([]byte("clonecheck MAC " + name + " " + identity))
	sum[0] = sum[0]&^1 | 2
	return sum[:len(protocol.MAC{})]
}

func (g *Guest) chooseMAC(ctx context.Context, p *port) (net.HardwareAddr, error) {
	if !p.order.MAC.IsZero() {
		return p.order.MAC[:], nil
	}
	if mac, err := p.readDevice(ctx); mac != nil || err != nil {
		return mac, err
	}
	identity := g.readIdentity()
	if identity == g.identity {
		return nil, errors.New("the clone has neither an identity nor a generation ID of its own to make a MAC from, so give it one")
	}
	return makeMAC(identity, p.name()), nil
}

func (g *Guest) renewMAC(ctx context.Context, p *port) error {
	mac, err := g.chooseMAC(ctx, p)
	if err != nil {
		return err
	}
	for i, link := range slices.Backward(p.links) {
		// A bond gives its MAC to its members.
		if i+1 < len(p.links) && p.links[i+1].Type() != "bridge" || p.leader != nil && i+1 == len(p.links) {
			continue
		}
		if err := setMAC(link, mac); err != nil {
			return fmt.Errorf("giving %s the MAC %s: %w", link.Attrs().Name, mac, err)
		}
	}
	for _, link := range p.stacked {
		if now, err := netlink.LinkByIndex(link.Attrs().Index); err == nil && bytes.Equal(now.Attrs().HardwareAddr, link.Attrs().HardwareAddr) {
			if err := setMAC(now, makeMAC(mac.String(), link.Attrs().Name)); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
				return fmt.Errorf("giving %s a MAC: %w", link.Attrs().Name, err)
			}
		}
	}
	return nil
}

func setMAC(link netlink.Link, mac net.HardwareAddr) error {
	err := netlink.LinkSetHardwareAddr(link, mac)
	// Some drivers take it only while the link is down, as an active port's is by now.
	if errors.Is(err, unix.EBUSY) {
		err = errors.Join(netlink.LinkSetDown(link), netlink.LinkSetHardwareAddr(link, mac), netlink.LinkSetUp(link))
	}
	link.Attrs().HardwareAddr = mac
	return err
}
