package network

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/linux"
)

// reset is how a clone learns the MAC on QEMU's command line. QEMU restores the source's, and shows the other once the device
// is reset (virtio_net_reset). Only a new binding of the driver does that, and it replaces the interface.
type reset struct {
	// obstacle is what the new interface would lack.
	obstacle string
	sysctls  []sysctl
}

type sysctl struct{ name, value string }

// usualGroups starts the multicast addresses that the kernel joins, and daemons that follow interfaces: all nodes, all routers,
// solicited nodes, mDNS, LLMNR and LLDP.
var usualGroups = []string{"01005e000001", "333300000001", "333300000002", "3333ff", "01005e0000fb", "3333000000fb", "01005e0000fc", "333300010003", "0180c2"}

// onQEMU looks for the fw_cfg device, in ACPI and in a device tree.
func onQEMU() bool {
	_, err := os.Stat("/sys/bus/acpi/devices/QEMU0002:00")
	nodes, _ := filepath.Glob("/sys/firmware/devicetree/base/fw-cfg@*")
	return err == nil || len(nodes) > 0
}

func planReset(p *port) *reset {
	// Other VMMs need no reset, and some do not survive one.
	if !onQEMU() || !p.active {
		return nil
	}
	at := p.nic().Attrs()
	qdiscs, _ := ownQdiscs(p.nic())
	units, _ := filepath.Glob("/run/systemd/units/invocation:*@" + at.Name + ".service")
	groups, _ := os.ReadFile("/proc/net/dev_mcast")
	switch {
	case at.MasterIndex != 0 || len(p.stacked) > 0:
		return &reset{obstacle: "the devices on it"}
	case len(qdiscs) > 0 || at.Xdp != nil && at.Xdp.Attached:
		return &reset{obstacle: "its qdiscs and filters"}
	case len(units) > 0:
		return &reset{obstacle: strings.TrimPrefix(filepath.Base(units[0]), "invocation:")}
	case hasOwnGroups(string(groups), at.Name):
		return &reset{obstacle: "its multicast groups"}
	}
	r := &reset{}
	for _, folder := range []string{"ipv4/conf", "ipv4/neigh", "ipv6/conf", "ipv6/neigh"} {
		entries, _ := os.ReadDir(filepath.Join(sysctlRoot, folder, at.Name))
		for _, entry := range entries {
			// These have a twin in milliseconds, and the kernel logs their use.
			if slices.Contains([]string{"retrans_time", "base_reachable_time"}, entry.Name()) {
				continue
			}
			name := filepath.Join(folder, at.Name, entry.Name())
			if value, err := readSysctl(name); err == nil {
				r.sysctls = append(r.sysctls, sysctl{name, value})
			}
		}
	}
	return r
}

func hasOwnGroups(table, name string) bool {
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) == 5 && fields[1] == name && !slices.ContainsFunc(usualGroups, func(usual string) bool { return strings.HasPrefix(fields[4], usual) }) {
			return true
		}
	}
	return false
}

// resetDevice gives the new interface the old one's name, index and settings. Firewall rules and sockets hold the index.
func (p *port) resetDevice() error {
	const driver = "/sys/bus/virtio/drivers/virtio_net/"
	old, name := *p.nic().Attrs(), []byte(filepath.Base(p.device.path))
	if err := errors.Join(os.WriteFile(driver+"unbind", name, 0), os.WriteFile(driver+"bind", name, 0)); err != nil {
		return fmt.Errorf("resetting its device: %w", err)
	}
	entries, err := os.ReadDir(filepath.Join(p.device.path, "net"))
	if err != nil || len(entries) == 0 {
		return errors.Join(errors.New("its device has no interface after a reset"), err)
	}
	// udev keeps a name that has been changed, and would replace the kernel's.
	const interim = "clonecheck0"
	link, err := netlink.LinkByName(entries[0].Name())
	if err == nil {
		err = netlink.LinkSetName(link, interim)
	}
	if err == nil {
		err = setIndex(link, interim, old.Index)
	}
	if err == nil {
		link, err = netlink.LinkByName(interim)
	}
	if err == nil {
		err = errors.Join(netlink.LinkSetName(link, old.Name), netlink.LinkSetMTU(link, old.MTU), netlink.LinkSetTxQLen(link, old.TxQLen))
	}
	if err != nil {
		return fmt.Errorf("restoring its interface after a reset: %w", err)
	}
	for _, setting := range p.device.reset.sysctls {
		if now, _ := readSysctl(setting.name); now != setting.value {
			_ = writeSysctl(setting.name, setting.value) // Some only report a state.
		}
	}
	at := link.Attrs()
	at.Name, at.Flags = old.Name, old.Flags&(net.FlagUp|net.FlagRunning)
	p.links[0], p.gate = link, open
	p.saved.reindex(old.Index, at.Index)
	return nil
}

// setIndex takes a detour, since Linux changes an index only in a move between namespaces, and only since 5.13.
func setIndex(link netlink.Link, name string, index int) error {
	home, err := os.Open("/proc/self/ns/net")
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer home.Close()
	return linux.OnSpareThread(func() error {
		// Its socket stays in the namespace in which it was opened.
		atHome, err := netlink.NewHandle(unix.NETLINK_ROUTE)
		if err != nil {
			return err
		}
		defer atHome.Close()
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		if err := atHome.LinkSetNsPid(link, unix.Gettid()); err != nil {
			return err
		}
		away, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
		message := nl.NewIfInfomsg(unix.AF_UNSPEC)
		message.Index = int32(away.Attrs().Index)
		request.AddData(message)
		request.AddData(nl.NewRtAttr(unix.IFLA_NET_NS_FD, nl.Uint32Attr(uint32(home.Fd()))))
		request.AddData(nl.NewRtAttr(unix.IFLA_NEW_IFINDEX, nl.Uint32Attr(uint32(index))))
		_, err = request.Execute(unix.NETLINK_ROUTE, 0)
		return err
	})
}
